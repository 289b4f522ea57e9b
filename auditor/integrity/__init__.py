"""Faults of the test set itself: duplicates, overlap with training data, and absent or wrong labels."""
