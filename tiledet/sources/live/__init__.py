"""Cameras: reading them in a child process, and finding them again when they are lost."""
