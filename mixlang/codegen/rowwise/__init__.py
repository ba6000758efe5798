"""Compiles NumPy code on wide arrays to fused loops over one row at a time."""
