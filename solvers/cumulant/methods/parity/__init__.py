"""A lower bound for parity checks."""
