"""An upper bound for dense pairwise models with many states."""
