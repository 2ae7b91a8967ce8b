"""What a plan starts from: a file, or live objects."""
