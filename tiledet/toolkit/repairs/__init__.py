"""Edits that let a model map to the Edge TPU, and the proof that it still does the same."""
