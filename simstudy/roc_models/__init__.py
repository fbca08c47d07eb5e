"""ROC curves: empirical, binormal and ordinal, by maximum likelihood or from the posterior."""
