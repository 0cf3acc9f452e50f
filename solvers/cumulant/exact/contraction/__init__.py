"""Contraction trees, and running their products."""
