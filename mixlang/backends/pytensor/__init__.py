"""Lowering of the IR to log densities in PyTensor."""
