"""Where each frame's inferences go."""
