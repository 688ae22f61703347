"""The networks. Each takes `[B, C, H, W]` floats in [0, 1], and has `forward` and `losses`."""
