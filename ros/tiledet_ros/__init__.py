"""tiledet as a ROS 2 node. It uses the library's public names alone."""
