"""Grids of runs, and reports on them."""
