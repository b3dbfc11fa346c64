"""Pictures, video files and cameras. A camera's child process starts through here: import nothing."""
