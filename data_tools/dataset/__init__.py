"""The DATASET: its tables, splits, copies, audit and pixel cache."""
