"""Intraclass correlations and R²."""
