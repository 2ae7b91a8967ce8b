"""What only a program of its own does: the log sink, uncaught errors, the heap."""
