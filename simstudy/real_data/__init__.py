"""Analyses of real data, with the estimators that studies use."""
