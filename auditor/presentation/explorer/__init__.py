"""Builds the data of the error explorer."""
