"""Population effects, group effects, variance components and hypotheses."""
