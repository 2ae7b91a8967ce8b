"""One test's namespaces and operators."""
