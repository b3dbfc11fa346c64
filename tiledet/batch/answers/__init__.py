"""What people want to know of recordings and cards: visits, counts, clips, and which files are empty."""
