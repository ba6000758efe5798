"""Passes that read the IR: effect roles, centering, interval analysis and design checks."""
