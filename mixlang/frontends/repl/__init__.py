"""The REPL: a model built line by line, and the command line's commands on it."""
