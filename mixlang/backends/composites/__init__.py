"""One class for each IR node that is not a call of a family: the wrappers and the multivariate normal."""
