"""The one file that installs an operator: its RBAC and its Deployment."""
