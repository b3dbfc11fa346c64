"""Cameras that speak ONVIF: finding them, and asking them for their streams."""
