"""What the parts of a reconcile give back, and what holds one up."""
