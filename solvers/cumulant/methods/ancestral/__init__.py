"""Upper bounds for Bayesian networks, which follow from their tables being normalised."""
