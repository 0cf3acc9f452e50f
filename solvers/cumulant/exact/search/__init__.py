"""Exact sums by search: conditioning, with propagation, learned clauses and cached components."""
