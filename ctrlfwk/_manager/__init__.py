"""The process: settings, start and stop, leader election, probes and metrics."""
