"""From a watch event to a call: informers, the cache, the queue. It knows nothing of steps."""
