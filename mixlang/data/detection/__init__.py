"""Detection of the header, number formats and column types of tabular text."""
