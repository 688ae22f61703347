"""A run as OpenVINO graphs, which is how a CPU predicts: made once with torch, and run without it."""
