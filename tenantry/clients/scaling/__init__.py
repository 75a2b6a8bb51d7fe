"""Reads and writes which nodes the pools with `min` and `max` have."""
