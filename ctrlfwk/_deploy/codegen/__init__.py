"""Python models of other projects' CRDs, for `ctrlfwk models`."""
