"""A run's outputs: each source's own files as it goes, and the tables at its end."""
