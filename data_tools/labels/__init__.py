"""Reading labels in each format, and settling what they say of each image."""
