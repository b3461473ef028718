"""Draws as users hold them, to clean weighted rows, or to an error that names the remedy."""
