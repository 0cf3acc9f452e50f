"""Planar and toroidal models whose Z is a Pfaffian: spins with no field, and dimers."""
