"""The sampler's transitions, in the subset of Python that `mixlang.codegen.routines` compiles.

Arrays of a grouping factor have the levels on their last axis, so each loop over levels is vectorized.
"""
