"""Bijections with one interface: supports, whitening and warps."""
