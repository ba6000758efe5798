"""Estimation of the parameters of a checked model."""
