"""Fuzz the code generator: compare values and gradients of random graphs with PyTensor's.

    python -m tests.generated.graphs --count 5000

The exit status is 1 if any graph gives a mismatch, raises an exception or uses the PyTensor fallback.
"""

import argparse
import faulthandler
import sys
import traceback
from collections import Counter
from unittest.mock import patch

import numpy as np
import pytensor

from mixlang.codegen import compile_density, compile_density_and_transform, compile_transform
from mixlang.codegen.llvm import schedule
from tests.generated.graph_builder import GraphBuilder

TOLERANCE = 1e-8  # relative to the largest element; the derivative of psi is a finite difference
PYTHON_MODE = pytensor.compile.Mode(linker="py", optimizer=None)


def assert_close(actual, expected, label):
    """Assert that `actual` has the shape and values of the finite array `expected`."""
    assert np.isfinite(expected).all(), f"PyTensor's {label} is not finite"
    tolerance = TOLERANCE * np.abs(expected).max(initial=1.0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=label, strict=True)


@pytensor.config.change_flags(mode=PYTHON_MODE)
def check_graph(seed):
    """Assert that the machine code for the graph of `seed` agrees with PyTensor; return its features."""
    builder = GraphBuilder(seed)
    inputs, logp = builder.inputs, builder.logp
    gradients = pytensor.grad(logp, inputs, disconnected_inputs="ignore")
    point, expected_gradient = (
        np.concatenate([builder.evaluate(x).ravel() for x in variables]) for variables in (inputs, gradients)
    )
    # A low step limit splits these small graphs into several functions, as happens to large ones.
    with patch.object(schedule, "MAX_FUNCTION_STEPS", 7 if seed % 7 == 0 else schedule.MAX_FUNCTION_STEPS):
        if seed % 3 == 0:
            kernel, mapper = compile_density_and_transform(inputs, logp, builder.outputs)
        else:
            kernel = compile_density(inputs, logp, tune=seed % 2 == 0)
            mapper = compile_transform(inputs, builder.outputs) if seed % 5 == 0 else None
    assert kernel.is_native
    value, gradient = kernel(point)
    assert_close(np.array(value), builder.evaluate(logp), "value")
    assert_close(gradient, expected_gradient, "gradient")
    if mapper:
        assert mapper.is_native
        for array, output in zip(mapper(point), builder.outputs, strict=True):
            assert_close(array, builder.evaluate(output), "mapper output")
    lengths = {length for x in builder.variables for length in builder.evaluate(x).shape}
    features = {
        "an empty axis": 0 in lengths,
        "an axis of length 1": 1 in lengths,
        "an axis that is no multiple of the vector width": any(n > 2 and n % 4 for n in lengths),
        "a nonzero gradient": expected_gradient.any(),
    }
    return [name for name, is_present in features.items() if is_present]


def main():
    """Run the command line and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--count", type=int, default=500, help="number of graphs")
    parser.add_argument("--seed", type=int, default=0, help="seed of the first graph")
    options = parser.parse_args()
    faulthandler.enable()
    feature_counts, failure_count = Counter(), 0
    for seed in range(options.seed, options.seed + options.count):
        try:
            feature_counts.update(check_graph(seed))
        except Exception:
            failure_count += 1
            print(f"--seed {seed} --count 1 failed:\n{traceback.format_exc(limit=-3)}", flush=True)
    print(f"{options.count} graphs, {failure_count} failures")
    for name, count in sorted(feature_counts.items()):
        print(f"{count} with {name}")
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
