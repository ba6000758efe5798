"""The notation of textbooks to the core AST. `desugar` runs the passes in order."""
