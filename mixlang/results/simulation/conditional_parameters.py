"""Parameters whose priors read an outcome, such as a true value given its measurement."""

from collections.abc import Mapping

import numpy as np

from mixlang.common.arrays import Floats
from mixlang.common.errors import MixlangError
from mixlang.common.messages import format_list
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.ir.expressions import Data, Ref, walk_expression
from mixlang.ir.model import CheckedModel


def find_conditional_parameters(
    model: CheckedModel, fixed_values: Mapping[str, Floats]
) -> dict[str, frozenset[str]]:
    """Return the outcome columns on which each prior of `model` depends, if any, by parameter.

    Such a parameter is drawn after those outcomes, so it is an error if it has one of `fixed_values`.
    """
    outcomes = {column for likelihood in model.likelihoods for column in likelihood.columns}
    result: dict[str, frozenset[str]] = {}
    for prior in model.priors:
        columns = frozenset[str]()
        for part in (p for expr in iter_argument_exprs(prior.distribution) for p in walk_expression(expr)):
            if isinstance(part, Ref):
                columns |= result.get(part.name, frozenset())
            elif isinstance(part, Data) and (expr := model.design_spec.data_exprs.get(part.key)):
                columns |= expr.columns & outcomes
        for name in prior.names if columns else ():
            if name in fixed_values and not np.isnan(fixed_values[name]).all():
                message = (
                    f"`params` cannot fix `{name}`, which is drawn given {format_list(sorted(columns))}."
                )
                raise MixlangError(message, prior.span, "fix the parameters of its prior instead")
            result[name] = columns
    return result
