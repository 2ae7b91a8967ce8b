"""Log lines that name their object, and hold no Secret's value."""
