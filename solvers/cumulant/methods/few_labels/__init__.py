"""Bounds from the few labels of each variable that matter, as in proteins and images."""
