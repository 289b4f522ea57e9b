"""The image edits and the test behind each type of finding that `counterfactual` trains against."""
