"""Satisfiability: a graph as clauses, and a solver that learns from conflicts."""
