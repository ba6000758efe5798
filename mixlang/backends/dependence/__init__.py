"""The lowering of residual structures to NumPy and PyTensor."""
