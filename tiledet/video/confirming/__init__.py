"""Which tracks are really there: measure each, and weigh the measurements."""
