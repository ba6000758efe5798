"""Bases of splines, polynomials, Gaussian processes and monotonic effects."""
