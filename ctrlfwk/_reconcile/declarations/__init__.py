"""Builders, and the frozen values that they build. Nothing here talks to the cluster."""
