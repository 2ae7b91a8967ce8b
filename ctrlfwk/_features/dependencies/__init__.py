"""What a custom resource consumes and never creates."""
