"""The clusters that tests run on, and what stands in for their missing parts."""
