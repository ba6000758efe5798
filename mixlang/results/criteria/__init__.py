"""The pointwise log-likelihood, information criteria and model comparison."""
