"""Proved bounds on marginals, from each variable's neighbourhood."""
