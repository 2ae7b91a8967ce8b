"""What gets an operator into a cluster: CRDs, RBAC, the manifest and the project template."""
