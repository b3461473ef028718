"""The fitted record, the fitter that makes it, and what can be read or made from it exactly."""
