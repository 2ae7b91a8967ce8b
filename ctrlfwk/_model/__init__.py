"""Plain data: models, names, conditions and selectors. Nothing here does I/O."""
