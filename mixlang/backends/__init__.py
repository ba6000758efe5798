"""Lowering of the IR to NumPy distributions, PyTensor graphs and PyMC models."""
