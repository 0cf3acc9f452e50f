"""Boundary contraction: estimates for lattices, by a front of truncated bonds that sweeps across them."""
