"""The port of Go ctrlfwk: reconciler, context, builders, steps and their executor."""
