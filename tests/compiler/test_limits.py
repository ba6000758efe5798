import numpy as np
import pandas as pd
import pytest

from mixlang.common.errors import MixlangError
from tests.compiler.study import check_source

WIDE = pd.DataFrame({"y": np.arange(3000.0), "id": [f"s{k}" for k in range(3000)], "A": ["a", "b"] * 1500})


def make_definition_chain(count, step, first="a", index=""):
    lines = [f"d{k + 1}{index} = {step.replace('d', f'd{k}{index}')}" for k in range(count)]
    return "; ".join([f"y[i] ~ N(a + d{count}{index}, 1); d0{index} = {first}; a ~ N(0, 1)", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_definition_chain(30, "d * d"), "more than 50,000 parts"),
        (make_definition_chain(30, "d + d", first="1"), "more than 50,000 parts"),
        (make_definition_chain(2000, "d + 1"), "nested more than 100 deep"),
        (make_definition_chain(2000, "d", first="y[i]", index="[i]"), "nested more than 100 deep"),
        ("y[i] ~ N(a + A + id + A:id, 1); a, A, id, A:id ~ N(0, 1)", "expands to 2,999 coefficients"),
        ("y[i] ~ Categorical(p); p ~ Dirichlet(1)", "2 to 500 categories"),
        ("y[i] ~ " + "Hurdle(0.5, " * 20 + "N(0, 1)" + ")" * 20, "at most 8 wrappers"),
    ],
    ids=lambda value: value[:24],
)
def test_model_over_limit_is_rejected(text, message):
    with pytest.raises(MixlangError, match=message):
        check_source(text, WIDE)


def test_interaction_of_thirty_factors_is_rejected():
    data = {"y": [1, 2, 3], **{f"f{k}": ["a", "b", "c"] for k in range(30)}}
    name = ":".join(list(data)[1:])
    with pytest.raises(MixlangError, match="1,073,741,824 coefficients"):
        check_source(f"y[i] ~ N(a + {name}, 1); a, {name} ~ N(0, 1)", data)


def test_oversized_design_is_rejected_before_allocation():
    data = {"y": np.zeros(200_000), "g": np.arange(200_000) % 1500}
    with pytest.raises(MixlangError, match="1,499 computed columns of 200,000 rows"):
        check_source("factor g; y[i] ~ N(a + g, 1); a, g ~ N(0, 1)", data)


def test_derived_columns_that_double_are_computed_once():
    model = check_source(
        make_definition_chain(30, "d + d", first="x[i]^2", index="[i]"), {"y": [1, 2], "x": [1, 3]}
    )
    assert model.design.rows.values["d30"].tolist() == [2**30, 9 * 2**30]


def test_five_hundred_terms():
    names = [f"x{k}" for k in range(500)]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 501)), columns=["y", *names])
    model = check_source(f"y[i] ~ N(a + {' + '.join(names)}, 1); a, {', '.join(names)} ~ N(0, 1)", data)
    assert (len(model.population_effects), model.warnings) == (501, ())
