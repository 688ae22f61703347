"""Decoding image files, and mapping their values to a model's input."""
