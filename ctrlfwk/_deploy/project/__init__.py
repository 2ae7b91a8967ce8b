"""What `ctrlfwk init` writes."""
