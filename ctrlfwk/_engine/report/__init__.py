"""How a reconcile went: in the status, the log and events."""
