"""Reduces the R functions that build a formula from strings or from another formula."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from mixlang.formulas.r_calls.syntax import (
    RCall,
    RName,
    RNode,
    RNumber,
    RString,
    RSum,
    iter_nodes,
    substitute_names,
)

_SIDES = ("termlabels", "response")
_INTERCEPT_SUFFIXES: dict[RNode, str] = {
    RName("TRUE"): "",
    RName("T"): "",
    RName("FALSE"): " - 1",
    RName("F"): " - 1",
}

type Reducer = Callable[[RNode], RNode]
type _SignedTerm = tuple[str, RNode]


def convert_to_paste(call: RCall, reduce_node: Reducer) -> RCall | None:
    """Return the `sprintf`, `glue` or `reformulate` in `call` as a `paste0`, or None if it has options."""
    keywords = dict(call.keywords)
    if call.function == "reformulate":
        suffix = _INTERCEPT_SUFFIXES.get(reduce_node(keywords.pop("intercept", RName("TRUE"))))
        if suffix is None:
            return None
        names = [name for name in _SIDES if name not in keywords]
        arguments = keywords | dict(zip(names, call.args, strict=False))
        if "termlabels" not in arguments or len(call.args) > len(names) or keywords.keys() - {*_SIDES}:
            return None
        terms = RCall("paste0", (arguments["termlabels"],), (("collapse", RString(" + ")),), span=call.span)
        return RCall(
            "paste0",
            (arguments.get("response", RString("")), RString(" ~ "), terms, RString(suffix)),
            span=call.span,
        )
    if keywords or not call.args or not isinstance(template := reduce_node(call.args[0]), RString):
        return None
    values = list(call.args[1:])
    if call.function == "sprintf":
        texts, reserved_characters = template.value.split("%s"), "%"
    elif values:
        return None
    else:
        parts = re.split(r"\{([A-Za-z.][\w.]*)\}", template.value)
        texts, reserved_characters = parts[::2], "{}"
        values = [RName(name, span=call.span) for name in parts[1::2]]
    if len(texts) != len(values) + 1 or set("".join(texts)) & set(reserved_characters):
        return None
    pieces = (
        piece for value, text in zip(values, texts[1:], strict=True) for piece in (value, RString(text))
    )
    return RCall("paste0", (RString(texts[0]), *pieces), span=call.span)


def update_formula(old: RCall, new: RCall) -> RCall:
    """Return the two-sided formula `old` with the changes in `new`, where `.` is that side of `old`."""
    (old_response, old_terms), new_terms = old.args, new.args[-1]
    response = substitute_names(new.args[0], {".": old_response}) if new.args[1:] else old_response
    terms: list[_SignedTerm] = []
    for sign, term in _iter_signed_terms(new_terms):
        if (sign, term) == ("+", RName(".")):
            terms += _iter_signed_terms(old_terms)
        elif sign == "-" and ("+", term) in terms and not isinstance(term, RNumber):
            if isinstance(term, RCall) and term.function == "offset":
                continue  # R's `update` never removes an offset
            terms = [item for item in terms if item != ("+", term)]
            other_nodes = {node for _, other in terms for node in iter_nodes(other)}
            names = {node for node in iter_nodes(term) if isinstance(node, RName)}
            if names <= other_nodes and not is_group_term(term):  # a product may still generate it
                terms.append((sign, term))
        elif not (is_group_term(term) and (sign, term) in terms):
            terms.append((sign, substitute_names(term, {".": old_terms})))
    if not terms or terms[0][0] == "-":
        terms.insert(0, ("+", RNumber(1)))
    signs, nodes = zip(*terms, strict=True)
    return replace(new, args=(response, RSum(nodes, signs, span=new.span) if nodes[1:] else nodes[0]))


def _iter_signed_terms(node: RNode) -> Iterator[_SignedTerm]:
    return zip(node.signs, node.terms, strict=True) if isinstance(node, RSum) else iter([("+", node)])


def is_group_term(node: RNode) -> bool:
    """Test whether `node` has the form `(terms | g)` or `(terms || g)`."""
    match node:
        case RCall("(", (RCall("|" | "||"),)):
            return True
    return False
