"""The random number generator of a fit's chains."""

import numpy as np
import pandas as pd

from mixlang.common.rng import derive_rng
from mixlang.ir.model import CheckedModel


def derive_chain_rng(model: CheckedModel, seed: int) -> np.random.Generator:
    """Return the chains' generator, keyed by `seed` and the data of `model` but not by names or row order.

    Whitened posteriors look alike to the sampler, so one stream would give two data sets the same draws.
    """
    columns = model.design.rows.values.values()
    checksums = sorted(int(pd.util.hash_array(values.astype(np.float32) + 0).sum()) for values in columns)
    return derive_rng(seed, "chains", *map(str, checksums), str(len(model.parameters)))
