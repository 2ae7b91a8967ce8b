"""What the operator cannot find again by looking, kept for each owner."""
