"""Masks as labels: one box for each connected component of each value."""
