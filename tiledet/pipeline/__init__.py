"""The threads that join sources, planners and devices."""
