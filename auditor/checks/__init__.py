"""The questions that an audit asks, one a file. Each takes an `Audit` and gives an `Outcome`, or is not assessed."""
