"""A lower bound from independent variables, where the richer q's start."""
