"""The reconciled object: its newest known version, and the writers of its inventory and its status."""
