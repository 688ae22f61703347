"""The parts of reading a table of labels."""
