"""Importance sampling from the mini-bucket proposal."""
