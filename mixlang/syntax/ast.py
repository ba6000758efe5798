"""The syntax tree of a model. Spans take no part in equality, so trees compare by meaning."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from mixlang.common.errors import Source, Span
from mixlang.common.labelled_matrix import LabelledMatrix


@dataclass(frozen=True)
class Node:
    """The base of all nodes. `span` is the node's range in the source text."""

    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Number(Node):
    """A numeric literal. It is never negative: `-3` is a `Unary`."""

    value: float


@dataclass(frozen=True)
class Text(Node):
    """A string literal, without its quotes."""

    value: str


@dataclass(frozen=True)
class Name(Node):
    """A name split at its colons, without backticks or braces: `sigma_{A:L}` is ("sigma_A", "L")."""

    parts: tuple[str, ...]

    @property
    def id(self) -> str:
        """Return `parts` joined by colons."""
        return ":".join(self.parts)


@dataclass(frozen=True)
class Dot(Node):
    """The index in `p[.]`."""


@dataclass(frozen=True)
class Index(Node):
    """`name[indices]`."""

    name: Name
    indices: tuple[Expr, ...]


@dataclass(frozen=True)
class Call(Node):
    """A function, link or distribution. `N+(0, 1)` is a call of the name `N+`."""

    function: Name
    args: tuple[Expr, ...]
    keywords: tuple[tuple[Name, Expr], ...] = ()


@dataclass(frozen=True)
class Unary(Node):
    """A prefix operator and its operand."""

    op: str  # - not
    operand: Expr


@dataclass(frozen=True)
class Binary(Node):
    """An infix operator other than `+` and `-`, which form a `Sum`."""

    op: str  # * / ^ == != < <= > >= and or
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Sum(Node):
    """Two or more terms, kept flat so that long predictors do not nest. The first sign is "+"."""

    terms: tuple[Expr, ...]
    signs: tuple[str, ...]


@dataclass(frozen=True)
class Vector(Node):
    """`[items]`."""

    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Truncation(Node):
    """`D T[lower, upper]`; either bound may be left empty."""

    distribution: Expr
    lower: Expr | None
    upper: Expr | None


type Expr = Number | Text | Name | Dot | Index | Call | Unary | Binary | Sum | Vector | Truncation


@dataclass(frozen=True)
class DataFile(Node):
    """The statement `data`, which names a data file."""

    path: str


@dataclass(frozen=True)
class MatrixInput(Node):
    """The statement `matrix name "path"`. Without a path, the caller supplies the matrix."""

    name: Name
    path: str | None = None


@dataclass(frozen=True)
class Where(Node):
    """The statement `where condition`."""

    condition: Expr


@dataclass(frozen=True)
class MissingDrop(Node):
    """The statement `missing drop`."""

    pass


@dataclass(frozen=True)
class MissingImpute(Node):
    """The statement `missing impute column`."""

    column: Name


@dataclass(frozen=True)
class Responses(Node):
    """The statement `responses a, b`: in `mu_a`, a coefficient's name may end in `_a`."""

    names: tuple[Name, ...]


@dataclass(frozen=True)
class Clause(Node):
    """`weight value`, `where value` or `auxiliary`, after the distribution of a likelihood."""

    keyword: str
    value: Expr | None = None


@dataclass(frozen=True)
class Factor(Node):
    """The statement `factor column levels(...) coding(...)`."""

    column: Name
    levels: tuple[Expr, ...] | None = None
    coding: Name | Call | None = None  # a call is the whole clause: `coding([-0.5, 0.5])`


@dataclass(frozen=True)
class IndexBinding(Node):
    """The statement `index variable = column`."""

    variable: Name
    column: Name


@dataclass(frozen=True)
class IndexRange(Node):
    """`for column variable = 1, ..., count` after an equation. `column` is optional."""

    variable: Name
    count: Number | Name
    column: Name | None = None


@dataclass(frozen=True)
class Tilde(Node):
    """`left, ... ~ right`: a likelihood or priors, which only the data can tell apart."""

    left: tuple[Expr, ...]
    right: Expr
    clauses: tuple[Clause, ...] = ()
    ranges: tuple[IndexRange, ...] = ()


@dataclass(frozen=True)
class Definition(Node):
    """The statement `left = right`."""

    left: Expr
    right: Expr
    ranges: tuple[IndexRange, ...] = ()


type Statement = (
    DataFile
    | MatrixInput
    | Where
    | MissingDrop
    | MissingImpute
    | Responses
    | Factor
    | IndexBinding
    | Tilde
    | Definition
)


@dataclass(frozen=True)
class ConstantColumn(Node):
    """The assertion of `x_j` that `column` is constant within each combination of `groups`."""

    column: str
    groups: tuple[str, ...]


@dataclass(frozen=True)
class LevelCount(Node):
    """The assertion that `vector` has `count` elements, or `column` that many levels (in `groups`)."""

    count: int
    vector: str | None
    column: str | None = None
    groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class RowCount(Node):
    """The assertion that each combination of `groups` has `count` rows or, if `allows_total`, the table."""

    count: int
    groups: tuple[str, ...]
    allows_total: bool = False


@dataclass(frozen=True)
class UnrepeatedOutcome(Node):
    """The assertion that the outcome `column` is not one value copied to all rows of each of `groups`."""

    column: str
    groups: tuple[str, ...]


type DataAssertion = ConstantColumn | LevelCount | RowCount | UnrepeatedOutcome


@dataclass(frozen=True)
class Program:
    """The statements of a model, and the text that they were parsed from."""

    statements: tuple[Statement, ...]
    source: Source = field(default=Source(""), compare=False, repr=False)
    # The values of the `MatrixInput` statements, which `Model` and fit files supply.
    matrices: Mapping[str, LabelledMatrix] = field(default_factory=dict, compare=False, repr=False)
    # What the subscripts and ranges said about the data, once they are desugared.
    assertions: tuple[DataAssertion, ...] = field(default=(), compare=False, repr=False)
    is_desugared: bool = field(default=False, compare=False, repr=False)  # so it differs from `source`


@dataclass(frozen=True)
class Formula(Node):
    """`response | additions ~ terms`, as in lme4 and brms.

    Among the terms, an interaction is a `Binary` with the operator ":", and a group term is a call of
    the name "|" or "||".
    """

    response: Expr
    additions: Expr | None
    terms: Expr


def iter_children(node: Node) -> Iterator[Node]:
    """Yield the direct children of `node`, in source order."""
    return iter(_collect_nodes(vars(node).values(), [], is_recursive=False))


def list_nodes(root: Node) -> list[Node]:
    """Return `root` and its descendants in pre-order."""
    return _collect_nodes((root,), [], is_recursive=True)


def _collect_nodes(values: Iterable[object], nodes: list[Node], *, is_recursive: bool) -> list[Node]:
    for value in values:
        if isinstance(value, Node):
            nodes.append(value)
            if is_recursive and not isinstance(value, (Name, Number)):
                _collect_nodes(vars(value).values(), nodes, is_recursive=True)
        elif isinstance(value, tuple):
            _collect_nodes(value, nodes, is_recursive=is_recursive)
    return nodes
