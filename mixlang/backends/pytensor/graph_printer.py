"""Prints the PyTensor graphs of a model's log density, for `mixlang check --dump density`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from mixlang.backends.pytensor.log_density import build_log_likelihood, build_log_prior
from mixlang.common.tensors import Tensor
from mixlang.ir.expressions import AxisData
from mixlang.ir.model import CheckedModel

_INFIX_OPERATORS = {
    "add": "+",
    "sub": "-",
    "mul": "*",
    "truediv": "/",
    "and": "&",
    "or": "|",
    "eq": "==",
    "neq": "!=",
    "gt": ">",
    "ge": ">=",
    "lt": "<",
    "le": "<=",
}
_MAX_INLINE_LENGTH = 60  # in characters; a longer subexpression is assigned to a temporary


def format_log_density(model: CheckedModel) -> str:
    """Return the graph of each term of the log density of `model`, before any reparameterization."""
    values = {name: pt.TensorType("float64", model.get_shape(name))(name) for name in model.parameters}
    terms = [(", ".join(prior.names), build_log_prior([prior], model, values)) for prior in model.priors]
    terms += [
        (likelihood.name, build_log_likelihood(likelihood, model.design.rows, values).sum())
        for likelihood in model.likelihoods
    ]
    temporaries = (f"%{number}" for number in count(1))
    return "\n".join(
        line
        for name, output in terms
        for line in _iter_assignments(f"log p({name})", output, model.design.rows, temporaries)
    )


def _iter_assignments(
    target: str, output: Tensor, rows: AxisData, temporaries: Iterator[str]
) -> Iterator[str]:
    """Yield the assignments that compute `output` as `target`. Shared nodes take `temporaries`."""
    nodes: list[Tensor] = list(toposort([output]))
    use_counts = Counter(variable for node in nodes for variable in node.inputs)
    texts: dict[Tensor, str] = {}
    for node in nodes:
        operands = [texts.get(variable) or _format_leaf(variable, rows) for variable in node.inputs]
        is_broadcast = isinstance(node.op, DimShuffle) and not node.inputs[0].ndim
        text = operands[0] if is_broadcast else _format_operation(node, operands)
        for index, variable in enumerate(node.outputs):
            texts[variable] = f"{text}[{index}]" if node.outputs[1:] else text
            is_inlined = use_counts[variable] < 2 and len(text) <= _MAX_INLINE_LENGTH
            if not (is_inlined or is_broadcast or variable is output):
                temporary = next(temporaries)
                yield f"{temporary} = {texts[variable]}"
                texts[variable] = temporary
    yield f"{target} = {texts.get(output) or _format_leaf(output, rows)}"


def _format_operation(node: Tensor, operands: Sequence[str]) -> str:
    name = type(node.op.scalar_op if isinstance(node.op, Elemwise) else node.op).__name__.lower()
    if name in _INFIX_OPERATORS:
        return f"({f' {_INFIX_OPERATORS[name]} '.join(operands)})"
    if name in ("subtensor", "advancedsubtensor", "advancedsubtensor1"):
        return f"{operands[0]}[{', '.join(operands[1:])}]"
    return f"{name}({', '.join(operands)})"


def _format_leaf(variable: Tensor, rows: AxisData) -> str:
    """Return the name of a parameter, the value of a scalar, or the key in `rows` of a constant array."""
    if not isinstance(variable, pt.TensorConstant):
        return str(variable)
    if variable.data.size == 1:
        return f"{variable.data.item():.6g}"
    arrays: Mapping[str, np.typing.ArrayLike] = {**rows.values, **rows.codes}
    keys = (key for key, array in arrays.items() if np.array_equal(array, variable.data))
    return f"data({next(keys, f'shape {list(variable.data.shape)}')})"
