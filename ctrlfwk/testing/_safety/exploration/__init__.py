"""Changes of the spec that are made from the model, and what they find."""
