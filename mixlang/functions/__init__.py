"""The operators and functions of the language: one record for each, in one registry."""
