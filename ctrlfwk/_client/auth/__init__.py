"""Which cluster to reach, and as whom."""
