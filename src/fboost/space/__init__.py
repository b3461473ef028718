"""Named, constrained coordinates, and the way between them and standardised real ones."""
