"""The record that defines an operator or function for every stage of the compiler."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mixlang.functions.intervals import Interval

ATOM_PRECEDENCE = 9
"""The precedence of a name, number or call, which never needs parentheses."""


@dataclass(frozen=True)
class FunctionSpec:
    """The definition of one elementwise operator or function.

    Attributes:
        name: The key in the registry and in the IR. A model calls a function by it, or by one of `aliases`.
        numpy: Maps argument arrays to the result.
        pytensor: Maps the module `pytensor.tensor` and argument tensors to the result. The module is
            passed in so that checking a model does not import it.
        interval: Maps an interval for each argument to one that contains every defined result.
        derivative: Maps `(call, result, *args)` to the partial derivative for each argument, built from
            numbers and `call(name, *args)`. None for a test.
        inverses: For each argument, the NumPy function of the result and the other argument that recovers
            it. Empty if the function is not invertible.
        is_variadic: Whether a data expression may apply this binary operator to more than two arguments.
        category: The row of the table in docs/language.md.
        precedence: How tightly an operator binds. A function has `ATOM_PRECEDENCE`.
        codomain: "positive" or "probability" if every result is in (0, inf) or (0, 1), underflow aside.
        link: The name of the link function that this function inverts.
        latex: The operator's symbol or the function's name in LaTeX. None typesets `name`.
        latex_delimiters: The LaTeX before and after the argument, in place of a name and parentheses.
    """

    name: str
    numpy: Callable[..., Any]
    pytensor: Callable[..., Any]
    interval: Callable[..., Interval]
    derivative: Callable[..., Sequence[Any]] | None
    inverses: tuple[Callable[..., Any], ...] = ()
    arity: int = 1
    is_variadic: bool = False
    category: Literal["arithmetic", "test", "function"] = "function"
    precedence: int = ATOM_PRECEDENCE
    codomain: Literal["real", "positive", "probability"] = "real"
    link: str | None = None
    aliases: tuple[str, ...] = ()
    latex: str | None = None
    latex_delimiters: tuple[str, str] | None = None

    @property
    def is_operator(self) -> bool:
        """Return whether a model writes this as a prefix or infix operator, not as a call."""
        return self.precedence < ATOM_PRECEDENCE
