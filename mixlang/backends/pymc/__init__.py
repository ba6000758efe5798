"""Lowering of the IR to a PyMC model."""
