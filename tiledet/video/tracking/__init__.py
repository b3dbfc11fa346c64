"""Which sightings show one thing, and which things are reported under which id."""
