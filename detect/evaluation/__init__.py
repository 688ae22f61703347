"""Tables in, numbers out. Never imports torch."""
