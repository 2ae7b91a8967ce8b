"""The author's own cleanups, which hold up a deletion."""
