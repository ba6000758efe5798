"""Distinguishes formulas from equations, for inputs that accept either."""

import re

from mixlang.common.errors import MixlangError
from mixlang.distributions.spec import find_distribution_spec
from mixlang.formulas.r_functions import FORMULA_FUNCTIONS
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_formula

_QUOTED = re.compile(r'`[^`]*`|"[^"]*"|#.*')
_CALL = re.compile(r"\s*([\w.]+)\+?\(")
_HYPHENATED_CALL = re.compile(r"\s*(\w+(?:-\w+)+)\(")  # Half-Cauchy(


def is_formula(text: str) -> bool:
    """Test whether `text` is a formula (`y ~ x + (1 | g)`) and not an equation (`y[i] ~ N(mu[i], s)`).

    Text that does not parse is classified heuristically, so that the matching parser reports the error.
    """
    masked_text = _QUOTED.sub(lambda match: "" if match[0].startswith("#") else "x", text)
    left, tilde, right = masked_text.replace("∼", "~").partition("~")
    if not tilde or "[" in masked_text or "~" in right:
        return False
    if (name := _HYPHENATED_CALL.match(right)) and find_distribution_spec(name[1].replace("-", "")):
        return False
    if "|" in masked_text:
        return True
    try:
        terms = parse_formula(text).terms
    except MixlangError:
        call = _CALL.match(right)
        return not re.search("[,=]", left) and (
            call is None or call[1] in FORMULA_FUNCTIONS - {"exp", "logistic"}
        )
    return not isinstance(terms, ast.Call) or not _is_distribution_call(terms)


def _is_distribution_call(call: ast.Call) -> bool:
    """Treat an unknown function in `call` as a misspelled distribution, and `exp(rate)` as exponential."""
    name = call.function.id
    return name not in FORMULA_FUNCTIONS or find_distribution_spec(name) is not None
