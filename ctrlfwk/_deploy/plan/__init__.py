"""`ctrlfwk plan`: what the reconcilers would do, found out without a write."""
