"""State and events for an MQTT broker, and for Home Assistant behind it."""
