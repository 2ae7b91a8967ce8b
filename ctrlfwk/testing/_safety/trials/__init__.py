"""One trial: an operator, the faults that it meets, and the cluster round it."""
