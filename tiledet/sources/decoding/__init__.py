"""Compressed video into frames, and the reading of a video file. The capture process imports `nal_units`."""
