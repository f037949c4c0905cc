"""Records on disk: their format, and writing, reading and importing them."""
