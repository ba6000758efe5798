"""Marginal means, contrasts and slopes."""
