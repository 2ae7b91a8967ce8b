"""Brings one object to what its mutator wants."""
