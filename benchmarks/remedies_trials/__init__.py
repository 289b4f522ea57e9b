"""The trials of `remedies_fine_tuning.py`. Each yields the rows of a table."""
