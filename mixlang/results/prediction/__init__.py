"""Predictions for fitted and new rows, and their scores."""
