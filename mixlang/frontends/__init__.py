"""The command line, the REPL, the notebook extension and the HTML report."""
