"""Writing video: encoding pictures, and copying frames that are already compressed."""
