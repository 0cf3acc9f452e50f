"""Rewrites that make a graph smaller and keep its Z."""
