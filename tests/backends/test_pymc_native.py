import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from mixlang.backends.pymc.native_distributions import find_native_distribution
from mixlang.backends.pytensor.expressions import ExpressionLowerer
from mixlang.codegen import evaluate_tensors
from mixlang.ir.expressions import AxisData
from tests.distributions.cases import CASES, CATEGORIES, VECTORS, get_parameter_values


def find_pymc_form(node):
    return find_native_distribution(
        node,
        ExpressionLowerer(
            AxisData(1), {name: pt.constant(np.array(x)) for name, x in get_parameter_values(node).items()}
        ),
    )


def _iter_references():
    for name, case in CASES.items():
        y = np.array([0, 1]) if case.discrete else np.clip([0.3, 2.5], case.lower + 0.1, case.upper - 0.1)
        yield name, (case.distribution, y, case.logp(y))
    node, probabilities = CATEGORIES["Categorical"]
    yield "Categorical", (node, np.arange(3), np.log(probabilities))
    node, reference = VECTORS["Multinomial"]
    yield "Multinomial", (node, [2, 3, 4], reference.logpmf([2, 3, 4]))


with np.errstate(all="ignore"):
    NATIVE = {name: reference for name, reference in _iter_references() if find_pymc_form(reference[0])}


@pytest.mark.parametrize(("node", "y", "expected"), NATIVE.values(), ids=NATIVE)
def test_arguments_mean_the_same_in_pymc(node, y, expected):
    cls, arguments = find_pymc_form(node)
    np.testing.assert_allclose(
        evaluate_tensors([pm.logp(cls.dist(**arguments), y)], {})[0], expected, rtol=1e-6
    )
