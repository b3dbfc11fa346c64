"""Where to look next, what is really there, and tracking. Pure functions."""
