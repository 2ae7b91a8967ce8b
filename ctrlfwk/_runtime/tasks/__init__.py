"""An author's long-running code, and who ends it."""
