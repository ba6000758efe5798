"""One table type, written as text, JSON, CSV, Markdown, LaTeX or HTML."""

from mixlang.tables.display_table import DisplayTable
from mixlang.tables.formats import FORMATS, render

__all__ = ["FORMATS", "DisplayTable", "render"]
