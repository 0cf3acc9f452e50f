"""Bounds for dense binary models, which sum the spins out in closed form."""
