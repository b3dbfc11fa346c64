"""Asking HTTP servers, for ourselves and for FFmpeg. The capture process imports this: keep it light."""
