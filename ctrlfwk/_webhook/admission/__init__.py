"""Mutating and validating what is written, before the API server stores it."""
