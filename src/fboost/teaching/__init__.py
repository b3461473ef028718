"""Boosting from a known log-density, where each round is a regression and needs no classifier."""
