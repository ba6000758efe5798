"""A model's equations as MathML, which browsers typeset without scripts."""

import html
import re
from collections.abc import Iterator
from itertools import pairwise
from xml.etree.ElementTree import Element, tostring

from latex2mathml.converter import convert_to_element
from markupsafe import Markup

from mixlang.syntax import ast
from mixlang.syntax.latex import format_latex_equations

ALIGNED_WIDTH = 72  # characters


def typeset_equations(program: ast.Program) -> list[tuple[Markup, ...]]:
    """Return the left side, relation and right side of each equation of `program` as MathML."""
    return [tuple(map(convert_to_mathml, line)) for line in format_latex_equations(program)]


def can_align(lines: list[tuple[Markup, ...]]) -> bool:
    """Return whether the longest unbreakable left and right sides of `lines` fit a printed page."""

    def measure_longest_run(side: int) -> int:
        runs = (run for line in lines for run in re.split("<wbr>|<mtr>", line[side]))
        return max((len(Markup(run).striptags()) for run in runs), default=0)

    return measure_longest_run(0) + measure_longest_run(-1) <= ALIGNED_WIDTH


def _has_text(run: list[Element]) -> bool:
    return any(text for element in run for text in element.itertext())


def convert_to_mathml(latex: str) -> Markup:
    """Convert `latex` to MathML, split after each comma, plus or times sign.

    Browsers do not wrap lines inside a `math` element.
    """
    if not latex:
        return Markup()
    # `convert` unescapes its whole output, users' text included, so the tree is serialized here.
    (row,) = convert_to_element(latex)
    for element in row.iter():
        element.text = element.text and html.unescape(element.text)
        for previous, sign in pairwise(element):
            if sign.text == "−" and previous.text in ("(", "[", ","):
                sign.set("form", "prefix")
    runs: list[list[Element]] = [[]]
    for element in _flatten_row(row):
        if element.tag == "mo" and element.text in ("+", ",", "·") and _has_text(runs[-1]):
            element.set("form", "infix")  # at the end of a run it would lose its spacing
            runs[-1].append(element)
            runs.append([])
        else:
            runs[-1].append(element)
    serialized_runs = (
        "".join(tostring(element, encoding="unicode") for element in run) for run in runs if run
    )
    return Markup("<wbr>".join(f'<math displaystyle="true">{run}</math>' for run in serialized_runs))


def _flatten_row(row: Element) -> Iterator[Element]:
    """Yield the elements of `row`, flattening bracketed lists unless their brackets must stretch."""
    is_tall = any(part.tag in ("mfrac", "mtable") for part in row.iter())
    for element in row:
        if element.get("fence") and not is_tall:
            element.set("stretchy", "false")
        is_list = element.tag == "mrow" and len(element) > 0 and element[0].get("fence")
        yield from _flatten_row(element) if is_list and not is_tall else [element]
