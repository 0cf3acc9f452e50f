"""An upper bound from a convex combination of tractable pieces."""
