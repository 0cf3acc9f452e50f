"""Reweighted message passing, shared by the Bethe estimate and the tree-reweighted bound."""
