"""What can run in a reconcile: a step, and a resource."""
