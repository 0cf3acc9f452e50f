"""Compiled loops, packed arrays and rounding: tools that know nothing of graphical models."""
