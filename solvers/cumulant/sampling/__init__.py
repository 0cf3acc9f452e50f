"""Monte Carlo on graphs that are too wide to sum."""
