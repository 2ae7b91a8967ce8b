"""What `ctrlfwk release` does for an operator that is gone."""
