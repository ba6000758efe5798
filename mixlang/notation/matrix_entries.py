"""Reads the entries of a printed matrix as standard deviations, correlations and covariances."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import sqrt

from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_source_span
from mixlang.syntax import ast
from mixlang.syntax.tree import get_factors, is_matrix

type Matrix = Sequence[Sequence[ast.Expr]]

_ZERO = ast.Number(0)
_SD_NAME = re.compile(r"(?:sigma|σ|sd)(?:_(?!(\d)\1$|sq).*|[013-9])?")
_CORRELATION_NAME = re.compile(r"rho|ρ")


def parse_matrix(expr: ast.Expr, size: int) -> Matrix:
    """Return the rows of the `size` by `size` matrix `expr`. A lower triangle is mirrored."""
    items = expr.items if isinstance(expr, ast.Vector) else ()
    rows = [row.items if isinstance(row, ast.Vector) else () for row in items]
    if list(map(len, rows)) == list(range(1, size + 1)):
        return [[rows[max(a, b)][min(a, b)] for b in range(size)] for a in range(size)]
    if list(map(len, rows)) != [size] * size:
        message = f"This matrix must have {size} rows of {size} entries, one for each entry of its stack."
        raise MixlangError(message, expr.span, "write it as [[a, b], [b, c]], or its lower triangle")
    return rows


def parse_diagonal(expr: ast.Expr, size: int) -> Sequence[ast.Expr]:
    """Return the diagonal of `expr`, which is `diag(...)` or a `size` by `size` diagonal matrix."""
    match expr:
        case ast.Call(ast.Name(("diag",)), (ast.Vector(items),), ()) | ast.Call(
            ast.Name(("diag",)), items, ()
        ):
            return list(items)
    if not is_matrix(expr) or len(find_blocks(matrix := parse_matrix(expr, size))) < size:
        message = f"`{format_source_span(expr.span)}` is not a diagonal matrix."
        raise MixlangError(message, expr.span, "write S * R * S, where S has the sds on its diagonal")
    return [matrix[k][k] for k in range(size)]


def find_blocks(matrix: Matrix) -> list[tuple[int, ...]]:
    """Return the groups of indices that are correlated in `matrix`. Raise if a group has a zero."""
    size = len(matrix)
    blocks = [
        tuple(b for b in range(size) if a == b or (matrix[a][b], matrix[b][a]) != (_ZERO, _ZERO))
        for a in range(size)
    ]
    for a, block in enumerate(blocks):
        for b in block:
            if blocks[b] != block:
                message = "The zeros of this matrix do not separate it into independent blocks."
                raise MixlangError(message, matrix[a][b].span, "estimate every correlation within a block")
    return list(dict.fromkeys(blocks))


def parse_variance(entry: ast.Expr) -> ast.Expr:
    """Return the standard deviation whose square is the diagonal `entry`."""
    match entry:
        case ast.Binary("^", sd, ast.Number(2)):
            return sd
        case ast.Binary("*", sd, other) if sd == other:
            return sd
        case ast.Number(value):
            return ast.Number(sqrt(value), span=entry.span)
        case ast.Name() if _SD_NAME.fullmatch(entry.id):
            message = f"`{entry.id}` has two readings: the variance that a diagonal holds, and an sd."
            raise MixlangError(message, entry.span, f"write {entry.id}^2, or give the variance another name")
    return ast.Call(ast.Name(("sqrt",), span=entry.span), (entry,), span=entry.span)


def parse_correlation_entries(
    matrix: Matrix, sds: Sequence[ast.Expr] | None, indices: Sequence[int]
) -> list[tuple[tuple[ast.Name, ...], bool]]:
    """Return the spellings of each off-diagonal entry among `indices`, and whether it is a correlation.

    `matrix` is a covariance with the standard deviations `sds`, or a correlation matrix if that is None.
    """
    for k in () if sds else indices:
        if matrix[k][k] != ast.Number(1):
            raise MixlangError(
                "The diagonal of a correlation matrix must be 1.", matrix[k][k].span, "write 1"
            )
    entries, seen_names = [], set[ast.Name]()
    for a, b in combinations(indices, 2):
        pair = [sds[a], sds[b]] if sds else []
        (upper, is_correlation), (lower, is_lower_correlation) = (
            _parse_off_diagonal(entry, pair) for entry in (matrix[a][b], matrix[b][a])
        )
        # `tau_01` and `tau_10` are one entry.
        if sorted(upper.id) != sorted(lower.id) or is_correlation != is_lower_correlation:
            message = f"The matrix is not symmetric: `{lower.id}` is opposite `{upper.id}`."
            raise MixlangError(message, lower.span, "write the same entry on both sides of the diagonal")
        if not seen_names.isdisjoint((upper, lower)):
            message = f"`{upper.id}` is the entry of two pairs, but equal correlations are not supported."
            raise MixlangError(message, upper.span, "give each pair its own name")
        seen_names |= {upper, lower}
        entries.append((tuple(dict.fromkeys((upper, lower))), is_correlation))
    return entries


def _parse_off_diagonal(entry: ast.Expr, sds: Sequence[ast.Expr]) -> tuple[ast.Name, bool]:
    if isinstance(entry, ast.Name):
        return entry, not sds or bool(_CORRELATION_NAME.match(entry.id))
    factors = Counter(get_factors(entry))
    for sd in sds:
        if (square := ast.Binary("^", sd, ast.Number(2))) in factors:
            factors.subtract([square])
            factors.update([sd, sd])
        factors.subtract([sd])
    match list(factors.elements()):
        case [ast.Name() as correlation] if min(factors.values()) >= 0:
            return correlation, True
    raise MixlangError(
        f"`{format_source_span(entry.span)}` is neither one name nor a correlation times "
        "the sds of its row and column.",
        entry.span,
        "write the entry as rho * s1 * s2, or as one name such as tau_01",
    )
