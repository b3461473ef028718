"""Normalised densities with exact samplers, written for any backend."""
