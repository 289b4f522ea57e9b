"""Saliency methods, one a file. Each takes a probe, targets and settings, and gives a map for each target."""
