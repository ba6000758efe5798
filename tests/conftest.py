from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of reference data that may lie beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the reference data is not beside this checkout")
    return SHARED / "data"
