"""What `ctrlfwk dev` is made of."""
