"""Finds the index letters of a model, and splits names into a stem and a subscript."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from mixlang.common.errors import MixlangError
from mixlang.common.messages import find_closest_name, format_line_reference, format_list, format_source_span
from mixlang.syntax import ast
from mixlang.syntax.tree import (
    ERROR_NAME,
    ROW_VARIABLE,
    Equation,
    get_left_sides,
    get_name,
    get_right_sides,
    get_summands,
    iter_variables,
    select_equations,
)

type Subscript = tuple[str, ...]

_SUBSCRIPTED = re.compile(r"(.+)_(?:(\d*)([^\W\d_]+)|([^\W\d_]+)(\d+))")
_CONVENTIONAL_LETTERS = frozenset("ijklmt")


def split_name(name: ast.Name) -> tuple[ast.Name, str] | None:
    """Return the stem and the letters of `name`: `beta_0` and "jk" for `beta_0jk`."""
    if not (match := _SUBSCRIPTED.fullmatch(name.parts[-1])):
        return None
    digits = match[2] or match[5]
    stem = f"{match[1]}_{digits}" if digits else match[1]
    return ast.Name((*name.parts[:-1], stem), span=name.span), match[3] or match[4]


def find_stem_columns(stem: ast.Name, columns: Collection[str]) -> list[str]:
    """Return those of `columns` that `stem` can denote. The stem `x_1` can also be the column `x1`."""
    return [name for name in dict.fromkeys((stem.id, re.sub(r"_(?=\d+$)", "", stem.id))) if name in columns]


def find_label_column(label: str, columns: Collection[str]) -> str | None:
    """Return the column that the `TANK` of `alpha_TANK[i]` names. Books print it in any case."""
    if label in columns:
        return label
    matches = [name for name in columns if name.casefold() == label.casefold()] if label[1:] else []
    return matches[0] if len(matches) == 1 else None


@dataclass(frozen=True)
class Reference:
    """A name with a subscript: `b0_jk`, `alpha_j[i]`, or `b0[j, k]`."""

    node: ast.Name | ast.Index
    stem: ast.Name
    subscript: Subscript
    selector: str | None = None  # the `i` of `alpha_j[i]`
    is_bracketed: bool = False

    @property
    def name(self) -> ast.Name:
        """Return the name as written, without brackets."""
        return get_name(self.node)


@dataclass(frozen=True)
class IndexSystem:
    """The index names of a model. A label is an index that is a word or the name of a column."""

    bindings: Mapping[str, str]  # the column of each bound letter and label
    letters: frozenset[str]
    labels: frozenset[str]
    outcome_subscripts: frozenset[frozenset[str]]
    unsubscripted_names: frozenset[
        str
    ]  # those whose brackets are an ordinary index: columns and `x_c[i] = ...`
    interactions: Mapping[str, tuple[str, ...]]  # the columns of each `a:b` in `bindings`

    def parse_reference(self, node: ast.Expr) -> Reference | None:
        """Return the stem and subscript of `node`, or None if it has no subscript."""
        match node:
            case ast.Name():
                return self._parse_name(node, node, None)
            case ast.Index(name, (ast.Name((selector,)),)) if name.id not in self.unsubscripted_names and (
                reference := self._parse_name(node, name, selector)
            ):
                return reference
            case ast.Index(name, indices) if all(isinstance(index, ast.Name) for index in indices):
                subscript = tuple(index.id for index in indices if isinstance(index, ast.Name))
                return Reference(node, name, subscript, is_bracketed=True)
            case ast.Index(name, (ast.Index(_, (ast.Name((selector,)),)), *_) as indices):
                subscript = tuple(
                    index.name.id
                    for index in indices
                    if isinstance(index, ast.Index) and index.indices == (ast.Name((selector,)),)
                    if index.name.id in self.bindings and index.name.id not in self.unsubscripted_names
                )
                return Reference(node, name, subscript, selector) if len(subscript) == len(indices) else None
        return None

    def _parse_name(
        self, node: ast.Name | ast.Index, name: ast.Name, selector: str | None
    ) -> Reference | None:
        if (split := split_name(name)) is None:
            return None
        stem, text = split
        if text in self.labels:
            return Reference(node, stem, (text,), selector)
        is_subscript = self.letters.issuperset(text) and len(set(text)) == len(text)
        return Reference(node, stem, tuple(text), selector) if is_subscript else None

    def is_row_subscript(self, subscript: Subscript) -> bool:
        """Return whether `subscript` is that of an outcome, or has its letter for the rows."""
        row_letters = {ROW_VARIABLE}.union(*self.outcome_subscripts) - self.bindings.keys()
        is_outcome_subscript = frozenset(subscript) in self.outcome_subscripts
        has_row_letter = not row_letters.isdisjoint(subscript)
        return is_outcome_subscript or (
            has_row_letter and (len(row_letters) == 1 or ROW_VARIABLE in subscript)
        )

    def get_columns(self, reference: Reference) -> tuple[str, ...]:
        """Return the column of each index in the subscript of `reference`, or raise if one has none."""
        for letter in reference.subscript:
            if letter not in self.bindings:
                raise MixlangError(
                    f"The index `{letter}` of `{reference.name.id}` is bound to no column.",
                    reference.node.span,
                    f"add a line such as `index {letter} = school`; if `{letter}` is not an index here, "
                    "use another name",
                )
        return self.list_columns(reference.subscript)

    def list_columns(self, letters: Iterable[str]) -> tuple[str, ...]:
        """Return the columns that `letters` are bound to. A letter that is bound to `a:b` has two."""
        names = (self.bindings[letter] for letter in letters)
        return tuple(dict.fromkeys(part for name in names for part in self.interactions.get(name, (name,))))


def build_index_system(statements: Sequence[ast.Statement], columns: Collection[str]) -> IndexSystem:
    """Collect the index letters and labels of `statements`, given the data's `columns`."""
    equations = select_equations(statements)
    left_variables = [node for each in equations for node in iter_variables(*get_left_sides(each))]
    unsubscripted_names = frozenset(
        {*columns, *(node.name.id for node in left_variables if isinstance(node, ast.Index))}
    )
    defined_names = [get_name(node) for node in left_variables]
    derived_columns = [split[0].id for name in defined_names if (split := split_name(name))]
    bound_columns = _collect_bindings(statements, [*unsubscripted_names, *derived_columns], columns)
    bindings = {variable: column.id for variable, column in bound_columns.items()}
    interactions = {each.id: each.parts for each in bound_columns.values() if each.id not in columns}
    outcome_subscripts = find_outcome_subscripts(equations, bindings, columns)
    letters = {ROW_VARIABLE, *(name for name in bindings if len(name) == 1)}.union(*outcome_subscripts)
    letters |= {each.variable.id for equation in equations for each in equation.ranges}
    labels, selected_stems = {name for name in bindings if len(name) > 1}, set()
    for stem, label in iter_selectors(equations, unsubscripted_names):
        if label not in bindings and (column := find_label_column(label, unsubscripted_names)):
            bindings[label] = column
            labels |= {label} - letters
        elif label in _CONVENTIONAL_LETTERS:
            letters.add(label)
        if label in bindings:
            selected_stems.add(stem.id)
    for name in defined_names:  # the `j` of `alpha_j ~ ...` beside `alpha_actor[i]`
        if (split := split_name(name)) and split[0].id in selected_stems and split[1] in ("j", "k", "l"):
            letters |= {split[1]} - labels
    return IndexSystem(
        bindings, frozenset(letters), frozenset(labels), outcome_subscripts, unsubscripted_names, interactions
    )


def iter_selectors(
    equations: Sequence[Equation], unsubscripted_names: Collection[str]
) -> Iterator[tuple[ast.Name, str]]:
    """Yield the stem and label of each `alpha_label[i]` in `equations`, except `unsubscripted_names`."""
    for node in iter_variables(*(equation.right for equation in equations)):
        match node:
            case ast.Index(name, (ast.Name(),)) if name.id not in unsubscripted_names and (
                split := split_name(name)
            ):
                yield split


def _collect_bindings(
    statements: Sequence[ast.Statement], known_names: Collection[str], columns: Collection[str]
) -> dict[str, ast.Name]:
    pairs = [(each.variable, each.column) for each in statements if isinstance(each, ast.IndexBinding)]
    bound_names = {variable.id for variable, _ in pairs}
    pairs += [
        (each.variable, each.column)
        for equation in select_equations(statements)
        for each in equation.ranges
        # In `for schools j = ...` the word can be prose, which an `index` statement overrides.
        if each.column and (each.column.id in columns or each.variable.id not in bound_names)
    ]
    bindings: dict[str, ast.Name] = {}
    for variable, column in pairs:
        if not variable.id.isalpha():
            message = f"The index `{variable.id}` must consist of letters."
            raise MixlangError(message, variable.span, f"write, say, `index j = {column.id}`")
        if columns and column.id not in known_names and not all(part in known_names for part in column.parts):
            closest_name = find_closest_name(column.id, columns)
            listing = f"the columns are {format_list(list(columns), max_items=12)}"
            message = f"The index `{variable.id}` is bound to `{column.id}`, which is not a column."
            raise MixlangError(
                message, column.span, f"did you mean `{closest_name}`?" if closest_name else listing
            )
        if (first := bindings.setdefault(variable.id, column)) != column:
            raise MixlangError(
                f"The index `{variable.id}` is bound to `{column.id}` here, and to `{first.id}` on "
                f"{format_line_reference(first.span)}.",
                column.span,
                "use one letter for each column",
            )
    return bindings


def find_outcome_subscripts(
    equations: Sequence[Equation], bindings: Collection[str], columns: Collection[str]
) -> frozenset[frozenset[str]]:
    """Return the subscripts of the outcomes: the random left sides of `equations` that nothing reads.

    An outcome is a column or a derived column, unless the model has no such outcome, as in a simulation.
    """
    right_sides = [expr for equation in equations for expr in get_right_sides(equation)]
    used_names = {get_name(node).id for node in iter_variables(*right_sides, skips_summaries=True)}
    selected_stems = {stem for stem, _ in iter_selectors(equations, columns)}
    definitions = {each.left for each in equations if isinstance(each, ast.Definition)}
    observed: dict[frozenset[str], ast.Name | ast.Index] = {}
    unobserved = set()
    for equation in equations:
        for node in iter_variables(*get_left_sides(equation)):
            stem, letters = _split_letters(node)
            unbound_letters = letters.difference(bindings)
            if not letters or get_name(node).id in used_names or not _is_random(equation, letters, bindings):
                continue
            if stem in selected_stems or (
                len(unbound_letters) > 1 and not unbound_letters <= _CONVENTIONAL_LETTERS
            ):
                continue
            is_derived = isinstance(equation, ast.Tilde) and node in definitions
            if is_derived or find_stem_columns(stem, columns):
                observed[letters] = node
            elif ROW_VARIABLE in letters or letters - unbound_letters or get_name(node).id in columns:
                unobserved.add(letters)
    for letters, node in observed.items():
        if letters.isdisjoint({ROW_VARIABLE}.difference(bindings)) and any(
            letters < other for other in observed
        ):
            message = (
                f"`{format_source_span(node.span)}` is a column with a value for each level, so it "
                "cannot be an outcome."
            )
            raise MixlangError(message, node.span, "if it is a parameter, give it a name that no column has")
    return frozenset(observed or unobserved)


def _split_letters(node: ast.Expr) -> tuple[ast.Name, frozenset[str]]:
    match node:
        case ast.Index(name, indices) if all(isinstance(index, ast.Name) for index in indices):
            return name, frozenset(index.id for index in indices if isinstance(index, ast.Name))
        case ast.Name() if (split := split_name(node)) and split[1].islower():
            return split[0], frozenset(split[1] if len(set(split[1])) == len(split[1]) else "")
    return ast.Name(("",)), frozenset()


def is_error_subscript(
    name: ast.Name, letters: Collection[str], outcome_letters: Collection[str], bindings: Collection[str]
) -> bool:
    """Return whether the summand `name` with `letters` can be the error of an outcome with `outcome_letters`.

    A residual may omit letters in `bindings` if `i` alone identifies the row: `R_ij` beside `Y_ijk`.
    """
    return set(letters) == set(outcome_letters) or (
        set(outcome_letters).difference(bindings) == {ROW_VARIABLE}
        and {ROW_VARIABLE} <= set(letters) < set(outcome_letters)
        and bool(ERROR_NAME.match(name.id))
    )


def _is_random(equation: Equation, letters: frozenset[str], bindings: Collection[str]) -> bool:
    """Return whether `equation` has a distribution, or a summand with `letters` that can be its error."""
    return isinstance(equation, ast.Tilde) or (
        isinstance(equation.right, ast.Sum)
        and any(
            is_error_subscript(*_split_letters(term), letters, bindings)
            for _, term in get_summands(equation.right)
        )
    )
