"""Whole objects and their common parts: custom, built-in or with no model."""
