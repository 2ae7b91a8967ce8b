"""The reconciled object: its newest known version, and the marks that say what is its."""
