"""A model table says when its criteria are on different scales."""

import numpy as np

import mixlang


def test_likelihood_fits_of_transformed_outcomes_are_not_compared():
    data = {"y": np.exp(np.random.default_rng(0).normal(size=20))}
    raw, logged = (mixlang.formula(f"{left} ~ 1", data).fit_ml(reml=False) for left in ("y", "log(y)"))

    assert "compare their criteria" in " ".join(str(mixlang.model_table({"a": raw, "b": logged})).split())
    assert "compare their criteria" not in " ".join(str(mixlang.model_table({"a": raw, "b": raw})).split())
