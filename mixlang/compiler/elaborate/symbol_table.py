"""The parameters of a model in order of first reference, with coded terms expanded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod

from mixlang.common.diagnostic_collector import LimitExceededError
from mixlang.common.errors import MixlangError, Span
from mixlang.common.messages import find_closest_name, format_count, format_line_reference, format_list
from mixlang.compiler.elaborate.dimensions import DimensionResolver
from mixlang.compiler.limits import MAX_CODED_COEFFICIENTS, MAX_POLYNOMIAL_LEVELS, MAX_TERMS
from mixlang.compiler.resolve.expressions import (
    LabelIndex,
    LevelIndex,
    ParameterReference,
    ResolvedExpr,
    iter_leaves,
)
from mixlang.data.levels import find_level_indices
from mixlang.ir.data_expressions import DataExpr, make_contrast
from mixlang.ir.expressions import Ref
from mixlang.model_data.evaluator import DataEvaluator
from mixlang.syntax.identifiers import MultipartName, NameParts, canonicalize_name, find_sd_prefix


@dataclass(frozen=True)
class ParameterSymbol(MultipartName):
    """One parameter. `source_parts` is its name in the source, which `coded_parts` maps to `parts`."""

    parts: NameParts
    source_parts: NameParts
    is_vector: bool
    span: Span | None
    coded_parts: Mapping[str, str] = field(default_factory=dict)
    description: str = ""


@dataclass(frozen=True)
class _CodedPart:
    part: str
    column: DataExpr
    description: str = ""


class SymbolTable:
    """Maps names to parameter symbols, and terms to their coded coefficients."""

    def __init__(
        self, evaluator: DataEvaluator, dimensions: DimensionResolver, simplex_sizes: Mapping[str, int]
    ) -> None:
        self._evaluator, self._dimensions = evaluator, dimensions
        self._simplex_sizes = simplex_sizes  # the lengths that Dirichlet priors give
        self.by_canonical_name: dict[str, ParameterSymbol] = {}
        self.by_name: dict[str, ParameterSymbol] = {}
        self.expansions: dict[str, list[ParameterSymbol]] = {}  # by the canonical source name
        self.roles: dict[str, str] = {}  # "ordered", "thresholds", "simplex" or "correlation", by name
        self._term_cache: dict[ParameterReference, list[tuple[ParameterSymbol, tuple[DataExpr, ...]]]] = {}
        self._term_count = 0

    def expand_term(
        self, reference: ParameterReference
    ) -> list[tuple[ParameterSymbol, tuple[DataExpr, ...]]]:
        """Return the coefficients of the term `reference`, each with the columns that it multiplies."""
        if reference not in self._term_cache:
            self._validate_coefficient_count(reference)
            coefficients = []
            # As in R, the first factor varies fastest.
            for reversed_parts in product(
                *(self._expand_part(*named_column) for named_column in reversed(reference.columns))
            ):
                coded_by_part = dict(
                    zip((part for part, _ in reference.columns), reversed(reversed_parts), strict=True)
                )
                coded = {
                    part: coded_part.part
                    for part, coded_part in coded_by_part.items()
                    if coded_part.part != part
                }
                description = ", ".join(
                    coded_part.description for coded_part in coded_by_part.values() if coded_part.description
                )
                parts = tuple(coded.get(part, part) for part in reference.parts)
                symbol = ParameterSymbol(
                    parts, reference.parts, reference.index is not None, reference.span, coded, description
                )
                coefficients.append(
                    (
                        self._intern_symbol(symbol, strict=True),
                        tuple(coded_part.column for coded_part in coded_by_part.values()),
                    )
                )
            if (symbols := [symbol for symbol, _ in coefficients]) != self.expansions.setdefault(
                reference.canonical_name, symbols
            ):
                first_span = self.expansions[reference.canonical_name][0].span
                message = (
                    f"`{reference.name}` stands for other coded columns here than on "
                    f"{format_line_reference(first_span)}."
                )
                raise MixlangError(message, reference.span, "give one of the two another name")
            self._term_cache[reference] = coefficients
        return self._term_cache[reference]

    def _validate_coefficient_count(self, reference: ParameterReference) -> None:
        evaluator = self._evaluator
        codings = {
            column: evaluator.get_coding(column)
            for _, column in reference.columns
            if evaluator.is_factor(column)
        }
        count = prod(len(coding.suffixes) for coding in codings.values())
        self._term_count += count
        if count > MAX_CODED_COEFFICIENTS:
            largest_factor = max(codings, key=lambda column: len(codings[column].levels))
            raise LimitExceededError(
                f"`{reference.name}` expands to {count:,} coefficients; the limit is "
                f"{MAX_CODED_COEFFICIENTS:,}.",
                reference.span,
                f"`{largest_factor.name}` has {len(codings[largest_factor].levels):,} levels: "
                f"index by it instead, as in a[{largest_factor.key}[i]]",
            )
        validate_term_count(self._term_count, reference.span)

    def _expand_part(self, part: str, column: DataExpr) -> list[_CodedPart]:
        if not self._evaluator.is_factor(column):
            return [_CodedPart(part, column)]
        coding = self._evaluator.get_coding(column)
        if len(levels := coding.levels) < 2:
            message = f'`{column.name}` is "{levels[0]}" in every row, so it has no effect to estimate.'
            raise MixlangError(message, column.span, "remove the term, or keep rows with other levels")
        if coding.name == "poly" and len(levels) > MAX_POLYNOMIAL_LEVELS:
            message = (
                f"`{column.name}` has {len(levels)} levels; `poly` codes at most {MAX_POLYNOMIAL_LEVELS}."
            )
            raise MixlangError(message, column.span, "use it as a number, or choose another coding")
        return [
            _CodedPart(
                column.name + suffix + part.removeprefix(column.name),
                make_contrast(column, k, suffix),
                coding.describe_column(column.name, k),
            )
            for k, suffix in enumerate(coding.suffixes)
        ]

    def _intern_symbol(self, symbol: ParameterSymbol, *, strict: bool) -> ParameterSymbol:
        """Return the interned `symbol`. If `strict`, it must not coincide with another term's coded name."""
        existing = (
            self.by_canonical_name.get(symbol.canonical_name) or self.by_name.get(symbol.name) or symbol
        )
        differs = (
            canonicalize_name(existing.source_parts) != canonicalize_name(symbol.source_parts)
            or existing.coded_parts != symbol.coded_parts
        )
        if strict and differs:
            coded = existing if existing.coded_parts else symbol
            raise MixlangError(
                f"`{symbol.name}` names two things: a coded column of `{':'.join(coded.source_parts)}`, "
                "and another term.",
                symbol.span,
                "rename a column or the parameter",
            )
        if existing.is_vector != symbol.is_vector:
            here, there = ("with", "without") if symbol.is_vector else ("without", "with")
            raise MixlangError(
                f"`{symbol.name}` is used {here} an index here, but {there} one on "
                f"{format_line_reference(existing.span)}.",
                symbol.span,
                "a name is one number or one vector: index it everywhere, or use two names",
            )
        self.by_canonical_name[symbol.canonical_name] = self.by_name[existing.name] = existing
        return existing

    def resolve_symbol(self, reference: ParameterReference, term: ParameterSymbol | None) -> ParameterSymbol:
        """Return the symbol that `reference` denotes, within the prior of the coded `term` if given."""
        parts = _apply_term_coding(reference.parts, term) if term and term.coded_parts else reference.parts
        if term and parts != reference.parts:
            coded = dict(zip(reference.parts, parts, strict=True))
            symbol = ParameterSymbol(
                parts, reference.parts, reference.index is not None, reference.span, coded, term.description
            )
            interned = self._intern_symbol(symbol, strict=False)
            if interned is symbol:
                self.expansions.setdefault(reference.canonical_name, []).append(symbol)
            return interned
        if reference.canonical_name not in self.by_canonical_name and (
            expansion := self.expansions.get(reference.canonical_name)
        ):
            names = [symbol.name for symbol in expansion]
            message = f"`{reference.name}` stands for the coded {format_list(names)}."
            raise MixlangError(message, reference.span, f"write the coded name, as in {names[0]}")
        return self._intern_symbol(
            ParameterSymbol(parts, parts, reference.index is not None, reference.span), strict=False
        )

    def get_dimension(self, symbol: ParameterSymbol) -> str | None:
        """Return the dimension of `symbol`, or None for a scalar. Raise if nothing determines its levels."""
        if not symbol.is_vector and self.roles.get(symbol.name) != "correlation":
            return None
        if size := self._simplex_sizes.get(canonicalize_name(symbol.source_parts)):
            self._dimensions.ensure_dimension(
                canonicalize_name(symbol.source_parts), f"{symbol.name}_part", _make_numeric_labels(size)
            )
        if (dimension := self._dimensions.find_dimension(canonicalize_name(symbol.source_parts))) is None:
            fix = f"index it by a column somewhere, as in {symbol.name}[g[i]]"
            raise MixlangError(f"The levels of `{symbol.name}` cannot be inferred.", symbol.span, fix)
        return dimension

    def make_ref(self, symbol: ParameterSymbol, reference: ParameterReference) -> Ref:
        """Return the IR node that reads `symbol` at the subscript of `reference`."""
        if self.roles.get(symbol.name) == "correlation":
            message = f"`{symbol.name}` is a correlation matrix, where a number is needed."
            raise MixlangError(message, reference.span, "use it only in a covariance")
        if (dimension := self.get_dimension(symbol)) is None or reference.index is None:
            return Ref(symbol.name)
        if isinstance(reference.index, tuple | LevelIndex):
            return Ref(symbol.name, self._dimensions.register_index(dimension, reference.index))
        assert isinstance(reference.index, LabelIndex)
        labels = self._dimensions.get_labels(dimension)
        if (index := int(find_level_indices([reference.index.label], labels)[0])) < 0:
            closest_name = find_closest_name(reference.index.label, labels[:2000])
            fix = (
                f'did you mean "{closest_name}"?'
                if closest_name
                else f"its levels are {format_list(labels, '"')}"
            )
            raise MixlangError(
                f'`{symbol.name}` has no level "{reference.index.label}".', reference.span, fix
            )
        return Ref(symbol.name, index)

    def make_element_refs(
        self, reference: ParameterReference, role: str, labels: Sequence[str]
    ) -> tuple[Ref, ...]:
        """Return one `Ref` for each of `labels` into `reference`, which then has `role`."""
        symbol = self.resolve_symbol(reference, None)
        suffix = "part" if role == "simplex" else "cut"
        dimension = self._dimensions.ensure_dimension(
            reference.canonical_name, f"{symbol.name}_{suffix}", labels
        )
        size = len(self._dimensions.get_labels(dimension))
        if size != len(labels) or self.roles.setdefault(symbol.name, role) != role:
            message = (
                f"`{reference.name}` needs {format_count(len(labels), 'element')} here, but has another "
                "use elsewhere."
            )
            raise MixlangError(message, reference.span, "use two names")
        return tuple(Ref(symbol.name, index) for index in range(size))

    def declare_step_vectors(self, exprs: Sequence[ResolvedExpr], max_size: int) -> None:
        """Give each vector in `exprs` that has no levels the elements 1 to its largest literal subscript."""
        subscripts = {label: size for size, label in enumerate(_make_numeric_labels(max_size), 1)}
        sized = [
            (subscripts.get(leaf.index.label, max_size), leaf)
            for leaf in iter_leaves(*exprs)
            if isinstance(leaf, ParameterReference) and isinstance(leaf.index, LabelIndex)
        ]
        for size, leaf in sorted(sized, key=lambda pair: -pair[0]):
            self._dimensions.ensure_dimension(
                leaf.canonical_name, f"{leaf.name}_cut", _make_numeric_labels(size)
            )

    def declare_correlation(
        self, reference: ParameterReference, labels: Sequence[str], *, shared: bool
    ) -> str:
        """Declare `reference` a correlation matrix over `labels`. It is reusable only if `shared`."""
        is_new = reference.canonical_name not in self.by_canonical_name
        symbol = self.resolve_symbol(reference, None)
        dimension = self._dimensions.ensure_dimension(reference.canonical_name, f"{symbol.name}_term", labels)
        is_reusable = (
            shared
            and self.roles.get(symbol.name)
            and len(self._dimensions.get_labels(dimension)) == len(labels)
        )
        if not (is_new or is_reusable):
            raise MixlangError(
                f"The correlation matrix `{symbol.name}` already has a use on "
                f"{format_line_reference(symbol.span)}.",
                reference.span,
                "give each stack its own: an undefined Sigma_x takes R_x",
            )
        self.roles[symbol.name] = "correlation"
        return symbol.name


def _make_numeric_labels(size: int) -> list[str]:
    return [str(k + 1) for k in range(size)]


def _apply_term_coding(parts: NameParts, term: ParameterSymbol) -> NameParts:
    """Return `parts` with the coding of `term` if they name its sd or its mean (`C` for `C:L`)."""
    if prefix := find_sd_prefix(parts, term.source_parts):
        first = parts[0].removeprefix(prefix)
        return (
            prefix + term.coded_parts.get(first, first),
            *(term.coded_parts.get(part, part) for part in parts[1:]),
        )
    if term.is_vector and term.coded_parts.keys() <= set(parts) < set(term.source_parts):
        return tuple(term.coded_parts.get(part, part) for part in parts)
    return parts


def validate_term_count(count: int, span: Span | None) -> None:
    """Raise `LimitExceededError` at `span` if `count` exceeds `MAX_TERMS`."""
    if count > MAX_TERMS:
        message = f"After expansion, the model has more than {MAX_TERMS:,} terms."
        raise LimitExceededError(
            message, span, "index factors with many levels, as in a[g[i]], instead of coding them"
        )
