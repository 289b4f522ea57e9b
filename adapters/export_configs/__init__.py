"""Reads what an exporter states about a model, in the file's metadata or in configuration files beside it."""
