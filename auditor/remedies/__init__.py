"""Repairs that retrain a model, one remedy a file in `methods`."""
