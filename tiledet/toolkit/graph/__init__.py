"""A `.tflite` file as a graph that can be read, edited and written."""
