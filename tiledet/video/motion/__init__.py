"""What changed in the picture, and how much of that is the camera or the weather."""
