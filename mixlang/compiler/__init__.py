"""An AST and a table to a `CheckedModel`. `pipeline` runs the passes in order."""
