"""A host's model as a density, and a fit in the place of its priors."""
