"""One life for each object: it arrives, parks, is hidden, returns, enters and leaves zones, and departs."""
