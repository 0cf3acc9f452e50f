"""Tree-reweighted belief propagation: an upper bound."""
