"""Removes the one part of an audit that differs between runs."""


def omit_latency(value_by_key):
    """`value_by_key` is a record's `metrics` or `intervals`."""
    return {key: value for key, value in value_by_key.items() if key != "latency_ms"}
