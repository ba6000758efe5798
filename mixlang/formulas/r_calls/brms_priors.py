"""Reads the arguments `prior` and `stanvars` of a call of `brm`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from mixlang.common.errors import MixlangError
from mixlang.formulas.priors import FormulaPrior, PriorSelector, add_prior_bounds, prior
from mixlang.formulas.r_calls.formula_text import FormulaPrinter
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
from mixlang.formulas.r_calls.values import NULL, ValueReader, format_literal, match_arguments

_PRIOR_PARAMETERS = ("prior", "class", "coef", "group", "resp", "dpar", "nlpar", "lb", "ub", "tag", "check")
_SELECTOR_FIELDS = ("class", "coef", "group", "resp", "dpar", "nlpar")
_NOT_AVAILABLE = (NULL, RName("NA"), RString(""))


def read_stanvars(values: ValueReader, node: RNode) -> Iterator[tuple[str, float]]:
    """Yield the name and value of each `stanvar` in `node`, which must be single numbers."""
    for item in _iter_summands(values, node):
        if not (isinstance(item, RCall) and item.function == "stanvar"):
            raise values.make_value_error(item, "stanvars", "a sum of calls of `stanvar`")
        if len(item.args) > 2 or any(key not in ("x", "name") for key, _ in item.keywords):
            raise MixlangError("`stanvars` with Stan code is not supported.", item.span, "edit the equations")
        arguments = match_arguments(item, ["x", "name"])
        value = arguments.get("x", RName("", span=item.span))
        name = arguments.get("name", RString(value.id) if isinstance(value, RName) else value)
        yield values.read_string(name, "stanvars"), values.read_number(value, "stanvars")


def _iter_summands(values: ValueReader, node: RNode) -> Iterator[RNode]:
    """Yield the objects that `c`, `rbind` and `+` join in `node`."""
    for item in values.read_items(node):
        match item:
            case RSum(parts, signs) if "-" not in signs:
                yield from (summand for part in parts for summand in _iter_summands(values, part))
            case RCall("rbind", parts, ()):
                yield from (summand for part in parts for summand in _iter_summands(values, part))
            case RCall("empty_prior") | RName(""):
                pass
            case _:
                yield item


type _PriorEntry = tuple[FormulaPrior, tuple[str, str]]  # with its lower and upper bound


def read_priors(values: ValueReader, node: RNode, constants: Mapping[str, float]) -> Iterator[_PriorEntry]:
    """Yield each prior in `node` with its bounds. `constants` are the values in `stanvars`."""
    for item in _iter_summands(values, node):
        if not (
            isinstance(item, RCall) and item.function in ("prior", "set_prior", "prior_string", "prior_")
        ):
            raise values.make_value_error(item, "prior", "made of calls of `prior` and `set_prior`")
        arguments = match_arguments(item, _PRIOR_PARAMETERS)
        if "check" in arguments and not values.read_boolean(arguments["check"], "check"):
            raise MixlangError("A prior with `check = FALSE` is Stan code.", item.span, "edit the equations")
        arguments = {"prior": RName("", span=item.span), "class": RString("b")} | arguments
        columns = {
            key: _read_prior_field(values, value, key, is_quoted=item.function == "prior")
            for key, value in arguments.items()
            if key not in ("tag", "check")
        }
        for index in range(max(map(len, columns.values()))):
            row = {key: column[index % len(column)] for key, column in columns.items() if column}
            try:
                yield _create_prior(values, row, constants)
            except MixlangError as error:
                raise MixlangError(replace(entry, span=item.span) for entry in error.diagnostics) from None


def _read_prior_field(values: ValueReader, node: RNode, key: str, *, is_quoted: bool) -> Sequence[RNode]:
    """Return the values of the argument `key`. With `is_quoted` its code is taken as text, as by `prior`."""
    match node if is_quoted else values.reduce_node(node):
        case RCall("~", (quoted,)) | quoted if quoted in _NOT_AVAILABLE[:2]:
            return ()
        case RCall("~", (quoted,)):
            node = quoted
        case value if not is_quoted:
            items = values.read_items(value)
            for item in items:
                if not isinstance(item, RString | RNumber):
                    raise values.make_value_error(item, key, "a string or a number")
            return items
    if key in _SELECTOR_FIELDS and not isinstance(node, RString | RNumber):
        return [RString(node.id if isinstance(node, RName) else node.span.text if node.span else "")]
    return [node]


def _create_prior(
    values: ValueReader, row: Mapping[str, RNode], constants: Mapping[str, float]
) -> _PriorEntry:
    def format_stan_code(node: RNode) -> str:
        code = values.parse_string(node) if isinstance(node, RString) else node
        numbers = {name: RCall("(", (RNumber(value),)) for name, value in constants.items()}
        # Stan does not see R's variables, so every other name stays a name.
        names = {part.id for part in iter_nodes(code) if isinstance(part, RName)}
        return FormulaPrinter(values, names, "stan").format_value(substitute_names(code, numbers))

    fields = {key: format_literal(row[key]) for key in _SELECTOR_FIELDS if key in row}
    cls = fields.pop("class", "b")
    if fields.get("coef") == "intercept":
        fields["coef"] = "Intercept"
    text = "" if row.get("prior", NULL) in _NOT_AVAILABLE else format_stan_code(row["prior"])
    # An empty prior of a whole class is flat. That of a part of a class would inherit the class's prior.
    if not text and (cls in ("cor", "L", "rescor", "simo") or fields.get("coef") or fields.get("group")):
        raise MixlangError(f"An empty prior for the class `{cls}` is not supported.", fix="write the prior")
    lower, upper = (
        ""
        if (bound := row.get(key, NULL)) in _NOT_AVAILABLE
        or (isinstance(number := values.reduce_node(bound), RNumber) and math.isinf(number.value))
        else format_stan_code(bound)
        for key in ("lb", "ub")
    )
    return prior(
        text,
        cls,
        coef=fields.get("coef"),
        group=fields.get("group"),
        dpar=fields.get("dpar"),
        nlpar=fields.get("nlpar"),
        resp=fields.get("resp"),
    ), (lower, upper)


def inherit_bounds(entries: Sequence[_PriorEntry]) -> list[FormulaPrior]:
    """Truncate each prior at its own bounds or, as brms does, at those of the class that includes it."""
    bounds_by_selector: dict[PriorSelector, tuple[str, str]] = {
        item.selector: bounds for item, bounds in entries
    }
    priors = []
    for item, _ in entries:
        candidates = [
            bounds_by_selector.get(key, ("", "")) for key in item.selector.get_enclosing_selectors()
        ]
        lower, upper = (next(filter(None, side), "") for side in zip(*candidates, strict=True))
        priors.append(replace(item, text=add_prior_bounds(item.text, lower, upper)))
    return priors
