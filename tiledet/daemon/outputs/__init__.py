"""Where events go: the disk, the broker, alerts, and the history in memory."""
