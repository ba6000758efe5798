import re
import subprocess
import sys
from pathlib import Path

import pytest

from mixlang.common.errors import MixlangError
from mixlang.distributions.spec import (
    DISTRIBUTION_NAMES,
    DISTRIBUTION_SPECS,
    UNSUPPORTED_NAMES,
    bind_arguments,
    find_distribution_spec,
    normalize_distribution_name,
)


def bind_call(name, *positional, **keywords):
    spec, bound_arguments = bind_arguments(name, positional, keywords, None, is_zero=lambda value: value == 0)
    return spec.name, {entry.argument.name: entry.value**entry.power for entry in bound_arguments}


def test_no_spelling_has_two_meanings():
    assert len(set(map(normalize_distribution_name, DISTRIBUTION_NAMES))) == len(DISTRIBUTION_NAMES)
    assert not any(map(find_distribution_spec, UNSUPPORTED_NAMES))


def test_the_manual_lists_every_family_with_its_arguments():
    manual = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")
    table = manual.partition("| Distribution | Other forms | Values |")[2].partition("\n\n")[0]
    documented = set()
    for name, text in re.findall(r"`(\w+)(?:\(([\w=, ]*)\)|\(.*?\))?`", table):
        if spec := find_distribution_spec(name):
            documented.add(spec.name)
            arguments = re.findall(r"\w+=?", text)
            positional = [argument for argument in arguments if not argument.endswith("=")]
            keywords = {argument[:-1]: argument[:-1] for argument in arguments if argument.endswith("=")}
            if arguments and (spec.is_univariate or keywords):
                form, bound_arguments = bind_arguments(
                    name, positional, keywords, None, is_zero=lambda _: False
                )
                assert all(entry.value in entry.argument.keywords for entry in bound_arguments), name
                documented.add(form.name)
    assert documented == DISTRIBUTION_SPECS.keys()


def test_the_registry_imports_no_backend():
    code = "import sys, mixlang.distributions.spec, mixlang.backends.numpy; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"pytensor", "pymc", "scipy.stats", "scipy.special"} & set(modules.split())


def test_keywords_choose_a_power_or_a_form():
    assert bind_call("normal", 1, var=4) == ("Normal", {"mu": 1, "sd": 2})
    assert bind_call("Exp", mean=4) == ("Exponential", {"rate": 0.25})
    assert bind_call("gamma", 2, 3) == ("Gamma", {"shape": 2, "rate": 3})
    assert bind_call("gamma", mean=2, shape=3) == ("GammaMean", {"mean": 2, "shape": 3})
    assert bind_call("beta_binomial", 9, mean=0.5, phi=3) == (
        "BetaBinomialMean",
        {"n": 9, "mean": 0.5, "phi": 3},
    )
    assert bind_call("HalfCauchy", 0, 2) == ("HalfCauchy", {"scale": 2})


@pytest.mark.parametrize(
    ("name", "positional", "keywords", "message_pattern"),
    [
        ("dnorm", (0, 1), {}, "precision"),
        ("neg_binomial", (1, 1), {}, "a / b"),
        ("Nromal", (0, 1), {}, "did you mean `Normal`"),
        ("N", (0,), {}, "needs its `sd`"),
        ("N", (0, 1), {"var": 1}, "twice"),
        ("N", (0,), {"tau": 1}, "no argument `tau`"),
        ("HalfCauchy", (1, 2), {}, "takes 1 positional argument, not 2"),
        ("Beta", (0.3,), {"phi": 5}, "`mean` by name"),
    ],
)
def test_invalid_calls(name, positional, keywords, message_pattern):
    with pytest.raises(MixlangError, match=message_pattern):
        bind_call(name, *positional, **keywords)
