"""What a custom resource owns."""
