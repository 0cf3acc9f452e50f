"""Loopy belief propagation: an estimate, and on some models a lower bound."""
