"""What travels like a body before a fixed camera, though the model cannot name it."""
