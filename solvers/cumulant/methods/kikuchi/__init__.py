"""Generalised belief propagation: an estimate."""
