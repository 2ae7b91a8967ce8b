"""The check that a reconciler survives crashes, lost replies, missed events and stale caches."""
