"""Work in stages: procedures, and the rollout of a StatefulSet."""
