"""The objects in the cluster that an owner makes, or sets fields of."""
