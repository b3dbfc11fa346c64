"""Searching pictures and the windows of maps, on this machine or on a cluster."""
