"""Models in the notation of textbooks equal their twins in the core notation."""

import pytest

from tests.notation.densities import assert_same_density
from tests.notation.textbook_models import DATA, TWINS

SOURCES = {name: (f"{printed}\n{priors}", f"{twin}\n{priors}") for name, printed, twin, priors in TWINS}


@pytest.mark.parametrize("name", SOURCES)
def test_log_density_equals_that_of_the_twin(name):
    assert_same_density(*SOURCES[name], DATA)
