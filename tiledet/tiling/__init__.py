"""Which pixels go on a sheet, and how boxes come back together. Pure functions."""
