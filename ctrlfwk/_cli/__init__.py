"""The `ctrlfwk` command."""
