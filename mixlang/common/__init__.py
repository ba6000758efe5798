"""Errors, message formatting, argument validation and other utilities that every stage uses."""
