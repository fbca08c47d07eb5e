"""ROC analysis of one real data set."""
