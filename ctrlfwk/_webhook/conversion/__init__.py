"""Serving one kind in several versions, and moving its stored objects to the newest."""
