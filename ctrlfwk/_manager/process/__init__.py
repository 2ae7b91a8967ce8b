"""What only a program of its own does: signals, the log sink, the heap."""
