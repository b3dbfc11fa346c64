"""Staying with one object: who is who round it, how sure that is, and where to look for it."""
