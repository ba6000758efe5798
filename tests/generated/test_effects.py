import pytest

from tests.generated.effects import compute_tables, find_grid_differences, generate_case


@pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")
@pytest.mark.parametrize("seed", range(20))
def test_effects_match_explicit_grid(seed):
    case = generate_case(seed)
    assert list(find_grid_differences(case, compute_tables(case))) == []
