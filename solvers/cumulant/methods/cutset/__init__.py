"""Cutset conditioning: time in place of memory, once the bounds have filled it."""
