"""Cameras that the owner adds, changes and removes while the daemon runs."""
