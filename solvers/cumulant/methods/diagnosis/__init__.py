"""Independent causes with noisy-OR effects, such as diseases and their findings."""
