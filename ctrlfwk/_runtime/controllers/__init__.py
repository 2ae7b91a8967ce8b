"""Which events wake which objects, and who runs their reconciles."""
