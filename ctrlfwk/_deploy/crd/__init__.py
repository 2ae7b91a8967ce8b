"""CustomResourceDefinitions from models, and their installation."""
