"""Convergence statistics, and the checks that report an unreliable fit."""
