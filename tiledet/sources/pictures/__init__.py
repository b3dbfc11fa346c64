"""Still pictures: their formats, their depth, and what a camera noted in them."""
