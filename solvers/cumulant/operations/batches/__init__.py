"""A batch's cases and results."""
