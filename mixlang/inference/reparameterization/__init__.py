"""Bijections from the sampler's space to the model's parameters.

`unconstrained_space` removes constraints and expresses each group effect as a deviation from its location.
`whitening` then maps the posterior close to a standard normal, using the estimate of `mode_finder`. Each
step contributes its log-Jacobian, so it changes the sampler's efficiency but not the posterior.
"""
