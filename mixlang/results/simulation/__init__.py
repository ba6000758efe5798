"""Simulation of outcomes from a model and parameter values."""
