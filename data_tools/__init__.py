"""From users' files to a DATASET. Never imports torch or detect."""
