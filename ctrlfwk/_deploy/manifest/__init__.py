"""What installs an operator: its RBAC and its Deployment, as one file, a Helm chart or a kustomization."""
