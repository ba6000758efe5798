"""Reads the model calls of R packages, and writes brms calls. No R code is ever run."""
