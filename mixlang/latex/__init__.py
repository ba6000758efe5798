"""LaTeX to the text of a model, and a model to LaTeX that reads back as the same model."""
