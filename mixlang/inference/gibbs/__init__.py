"""A collapsed Gibbs sampler for normal outcomes with a linear mean and normal group effects."""
