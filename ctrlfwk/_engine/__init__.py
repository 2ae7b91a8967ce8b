"""Runs steps, resources and features, and knows none of them by name."""
