"""Bad models with their full messages.

Each .txt file here holds cases: a line `=== title`, the model, a line `---`, and what the user is told.
After changing a message, run `python -m tests.compiler.errors.cases` and read the diff.
"""

from dataclasses import dataclass
from math import inf
from pathlib import Path

from mixlang.common.errors import MixlangError
from mixlang.compiler.pipeline import check_model
from mixlang.data.read import read_table
from mixlang.syntax.parser import parse_program

FILES = sorted(Path(__file__).parent.glob("*.txt"))

# Made-up values.
DATA = {
    "y": [4.1, 5.3, 6.2, 5.8, 7.4, 8.0, 3.9, 6.6],
    "x": [1.0, 2.5, 3.0, 4.5, 5.0, 6.5, 0.0, -1.0],
    "age": [31, 45, 27, 52, 38, 61, 24, 49],
    "A": ["a", "c", "a", "c", "a", "c", "a", "c"],
    "G": ["f", "f", "m", "m", "f", "f", "m", "m"],
    "C": ["boy", "girl", "man", "boy", "girl", "man", "boy", "man"],
    "school": ["ash", "ash", "elm", "elm", "oak", "oak", "yew", "yew"],
    "habitat": ["forest", "Forest", "field", "field", "forest.", "forest", "field", "forest"],
    "id": [3, 3, 7, 7, 12, 12, 20, 20],
    "k": [0, 2, 1, 4, 3, 6, 1, 2],
    "n": [5, 5, 5, 5, 5, 5, 5, 5],
    "hit": [0, 1, 1, 0, 1, 0, 0, 1],
    "rating": [1, 2, 3, 1, 2, 3, 3, 2],
    "se": [0.1, 0.2, 0.15, 0.3, 0.25, 0.1, 0.2, 0.2],
    "gappy": [1.5, None, 2.5, None, 3.5, 1.0, 2.0, 3.0],
    "empty": [None] * 8,
    "stray": ["4.1", "5.3", "absent", "5.8", "7.4", "8.0", "1.2", "3.3"],
    "huge": [1.0, 2.0, inf, 4.0, 5.0, 6.0, 7.0, 8.0],
    "x1": [0.3, 0.1, 0.4, 0.1, 0.5, 0.9, 0.2, 0.6],
    "C1": [2.0, 7.0, 1.0, 8.0, 2.0, 8.0, 1.0, 8.0],
}


@dataclass(frozen=True)
class Case:
    title: str
    model: str
    expected: str


def read_cases(path):
    for block in ("\n" + path.read_text(encoding="utf-8")).split("\n=== ")[1:]:
        title, _, rest = block.partition("\n")
        model, _, expected = rest.partition("\n---")
        yield Case(title, model.rstrip(), expected.strip())


def render_diagnostics(model):
    try:
        warnings = check_model(parse_program(model), read_table(DATA)).warnings
    except MixlangError as error:
        return str(error)
    return "\n\n".join(f"warning: {warning}" for warning in warnings) or "accepted"


if __name__ == "__main__":
    for file in FILES:
        blocks = [
            f"=== {case.title}\n{case.model}\n---\n{render_diagnostics(case.model)}\n"
            for case in read_cases(file)
        ]
        file.write_text("\n".join(blocks), encoding="utf-8")
