"""Measures training on a grid of ranks: `make bench-grid`."""
