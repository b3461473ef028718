"""Fitting a base in NumPy: warps, mixtures, networks, and the choice among them."""
