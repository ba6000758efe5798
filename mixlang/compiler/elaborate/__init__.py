"""Construction of the IR from a resolved program and the values of its columns."""
