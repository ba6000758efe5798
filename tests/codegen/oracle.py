"""Reference values and gradients from PyTensor's Python implementations."""

import numpy as np
import pytensor

PYTHON_MODE = pytensor.compile.Mode(linker="py", optimizer=None)


def compile_reference(inputs, logp):
    """Return a function from the concatenated `inputs` to PyTensor's value and gradient of `logp`."""
    gradients = pytensor.grad(logp, inputs, disconnected_inputs="ignore")
    function = pytensor.function(inputs, [logp, *gradients], mode=PYTHON_MODE, on_unused_input="ignore")
    shapes = [variable.type.shape for variable in inputs]
    end_indices = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])

    def evaluate_point(point):
        arrays = np.split(point, end_indices[:-1])
        value, *parts = function(*(array.reshape(shape) for array, shape in zip(arrays, shapes, strict=True)))
        return float(value), np.concatenate([np.ravel(part) for part in parts])

    return evaluate_point
