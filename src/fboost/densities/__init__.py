"""What a fit is made of: normalised densities with exact samplers, for any array library."""
