"""Which replica serves which objects."""
