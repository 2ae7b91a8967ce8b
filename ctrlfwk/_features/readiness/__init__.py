"""When an object counts as ready, for dependencies and children alike."""
