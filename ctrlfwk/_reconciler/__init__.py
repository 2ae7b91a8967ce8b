"""What an author subclasses, and the list of features."""
