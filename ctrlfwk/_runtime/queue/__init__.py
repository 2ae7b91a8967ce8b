"""Which object waits for a reconcile, and for how long."""
