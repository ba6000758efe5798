"""Model text to an AST, and an AST to text or LaTeX."""
