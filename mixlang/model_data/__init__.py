"""Evaluation of the IR's data expressions on a table, for fitted and new rows."""
