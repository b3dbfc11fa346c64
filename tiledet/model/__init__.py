"""Model files, their heads and the catalogue. Nothing here knows of a device."""
