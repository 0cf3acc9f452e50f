"""Exact sums over independent variables that meet only in wide factors, with one bit of state for each open one."""
