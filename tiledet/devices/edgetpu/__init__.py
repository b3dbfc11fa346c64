"""Coral Edge TPUs. Their driver can abort or hang the process that loads it, so only child processes do."""
