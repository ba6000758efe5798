"""The results of a fit by maximum likelihood or REML."""
