"""Turns what was measured into tables and a chart, and judges it against the targets."""
