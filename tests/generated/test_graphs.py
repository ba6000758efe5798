"""A seeded share of the code generator's fuzz test."""

import pytest

from mixlang.codegen.graph.autodiff import PARTIALS
from tests.generated.graphs import check_graph


@pytest.mark.parametrize("seed", range(120))
def test_machine_code_agrees_with_pytensor(seed):
    check_graph(seed)


def test_the_fuzzer_detects_a_wrong_derivative(monkeypatch):
    monkeypatch.setitem(PARTIALS, "sub", lambda y, a, b: (1.0, -1.0001))
    with pytest.raises(AssertionError, match="gradient"):
        for seed in range(120):
            check_graph(seed)
