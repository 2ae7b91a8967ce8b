"""Amounts and lengths of time, as Kubernetes writes them."""
