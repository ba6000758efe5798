"""Analyses beyond a fit's draws: refits, simulations and averages over groups."""
