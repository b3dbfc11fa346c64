"""Where events go: the broker and the disk."""
