"""Fitting, in NumPy: rows in, a density out."""
