"""Matchings of a bipartite graph, of which a permanent counts the perfect ones."""
