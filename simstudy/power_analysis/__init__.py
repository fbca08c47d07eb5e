"""Solve for the sample size, or the effect, that reaches a target power."""
