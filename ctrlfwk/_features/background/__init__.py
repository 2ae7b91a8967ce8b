"""Work beside the reconcile: timers, and a long task for each object."""
