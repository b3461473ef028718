"""Densities without draws: SMC, importance sampling, evidence, and new fits from old."""
