"""Structural equation models: syntax, populations, true values, and ML, 2SLS and OLS."""
