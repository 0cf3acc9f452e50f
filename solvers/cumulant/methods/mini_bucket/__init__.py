"""Weighted mini-buckets: an upper bound, and a proposal for sampling."""
