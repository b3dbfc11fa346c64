"""The Edge TPU compiler: predicting it, running it, and reading what it made."""
