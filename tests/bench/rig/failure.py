"""Tells a run that cannot be trusted from a bug in the benchmark."""


class BenchError(Exception):
    """The run cannot give a figure. The message says why."""
