"""What is measured. Each scenario adds figures to its trial."""
