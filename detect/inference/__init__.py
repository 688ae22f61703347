"""From a run and images to results."""
