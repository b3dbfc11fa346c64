"""Alerts through Apprise: one for a visit, with its picture. No camera ever waits for a service."""
