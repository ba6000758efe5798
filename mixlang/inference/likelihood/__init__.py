"""Maximum likelihood and REML estimation of a checked model."""
