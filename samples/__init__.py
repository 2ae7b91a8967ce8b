"""Sample operators."""
