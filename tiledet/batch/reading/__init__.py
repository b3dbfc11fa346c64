"""What a run's sources are: the pictures in folders, and maps with their places on the Earth."""
