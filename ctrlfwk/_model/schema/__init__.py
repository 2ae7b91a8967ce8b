"""What a model says of its wire form without a cluster: its JSON Schema and its plural."""
