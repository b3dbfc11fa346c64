"""One camera of the daemon: its thread, what the owner has changed, and what is said of it."""
