"""Release YAML as resources."""
