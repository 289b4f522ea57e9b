"""Slice discovery: coherent groups of objects or images on which a model fails."""
