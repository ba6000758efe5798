"""Expansion of lme4 and brms formulas to model equations."""
