"""Invalid indices and buffers are rejected before machine code runs, and a kernel's stack is bounded."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
import pytest

from mixlang.codegen import compile_density, compile_transform
from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.nodes import Node
from mixlang.codegen.llvm.access import make_access
from mixlang.codegen.llvm.entry_point import MAPPER_PROTOTYPE, EntryPoint, Status, build_module
from mixlang.codegen.llvm.memory import Memory

X = pt.tensor(shape=(5,))


@pytest.fixture(scope="module")
def kernel():
    return compile_density([X], (X * np.arange(5.0)).sum())


@pytest.mark.parametrize("index", [5, 7, -6, 2**32, 2**40])
def test_an_index_beyond_its_target_is_rejected(index):
    indices = np.array([0, index, 1])
    for build_array in (lambda: X[indices], lambda: pt.inc_subtensor(pt.exp(X)[indices], 1.0)):
        with pytest.raises(IndexError):
            compile_density([X], build_array().sum())


@pytest.mark.parametrize("offsets", [[0, 3, -1], [0, 3, 1000], [0, 3, 2**32 + 1], [40, 41, 42]])
def test_invalid_offsets_in_the_graph_are_rejected_at_each_stage(offsets):
    point, offsets = Node("input", (5,)), np.array(offsets)
    with pytest.raises(IndexError):
        graph.make_gather(point, offsets)
    vector = graph.make_gather(point, np.arange(3))
    with pytest.raises(IndexError):
        graph.make_scatter([(vector, offsets)], (5,))
    for node in (Node("gather", (3,), (point,), (offsets,)), Node("scatter", (5,), (vector,), (offsets,))):
        with pytest.raises(IndexError):
            build_module(point, EntryPoint("kernel", {"%out": node}, graph.make_constant(0.0)))


def test_the_bounds_check_includes_padding_lanes():
    access = make_access(np.arange(5))
    access.check_bounds((5,), 8)
    with pytest.raises(IndexError, match="0 to 7"):
        access.check_bounds((5,), 7)


@pytest.mark.parametrize("array", [np.ones(4, np.float32), np.ones(4, ">f8"), np.ones((2, 2))])
def test_a_constant_of_another_dtype_or_rank_is_rejected(array):
    with pytest.raises(TypeError, match="vector of float64"):
        Memory().add_constant(array, np.float64)


def test_a_density_must_be_a_scalar():
    with pytest.raises(ValueError, match="`logp` must be a scalar"):
        compile_density([X], pt.exp(X))


@pytest.mark.parametrize("x", [pt.dvector(), pt.tensor(dtype="int64", shape=(3,))])
def test_inputs_must_be_doubles_with_static_shapes(x):
    with pytest.raises(TypeError, match="`inputs` must be"):
        compile_density([x], x.sum())


@pytest.mark.parametrize(
    "point",
    [np.ones(4), np.ones(6), np.ones((5, 1)), 1.0, np.ones(5, complex), np.ones(5, object), ["1"] * 5],
)
def test_a_point_of_another_shape_or_type_is_rejected(kernel, point):
    with pytest.raises((ValueError, TypeError), match="`x` must have"):
        kernel(point)


@pytest.mark.parametrize(
    "point",
    [
        np.arange(5),
        np.arange(5, dtype=np.float32),
        np.arange(5, dtype=">f8"),
        np.arange(5.0).repeat(2)[::2],
        np.arange(4.0, -1, -1)[::-1],
        np.frombuffer(b"\0" + np.arange(5.0).tobytes(), offset=1),
    ],
)
def test_a_point_in_any_real_layout_is_converted(kernel, point):
    assert kernel(point)[0] == 30


def test_machine_code_checks_the_sizes_that_it_receives(kernel):
    with pytest.raises(RuntimeError, match="SIZE_MISMATCH"):
        replace(kernel, size=2)(np.ones(2))
    mapper = compile_transform([X], [X])
    for sizes in ((4, 5), (5, 4)):
        assert MAPPER_PROTOTYPE(mapper.address)(*sizes, None, None, None) == Status.SIZE_MISMATCH


@pytest.mark.parametrize("length", [0, 1, 2, 3, 5, 9, 17])
def test_only_the_output_elements_are_written(length):
    x, point, memory = pt.tensor(shape=(length,)), np.ones(length), np.full(length + 32, 7.0)
    mapper = compile_transform([x], [-x])
    MAPPER_PROTOTYPE(mapper.address)(length, length, point.ctypes.data, memory[16:].ctypes.data, None)
    np.testing.assert_array_equal(memory, np.r_[np.full(16, 7), -point, np.full(16, 7)])


DEEP_GRAPH_SCRIPT = """
import threading
import numpy as np
from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.llvm import entry_point, jit

# The sum reads the chain in reverse, so all 2,400 vectors are live at once: 150 KiB of spills.
point = graph.Node("input", (16,))
chain = [point]
for _ in range(2400):
    chain.append(chain[-1] + 1.0)
total = sum(reversed(chain))
entry = entry_point.EntryPoint("kernel", {"%out": total}, graph.make_constant(0.0))
assembly, memory = entry_point.build_module(point, entry)
engine = jit.compile_assembly(assembly, optimize=False)
function = entry_point.MAPPER_PROTOTYPE(engine.get_function_address("kernel"))
x, out = np.zeros(16), np.zeros(16)
threading.stack_size(128 * 1024)
thread = threading.Thread(target=function, args=(16, 16, x.ctypes.data, out.ctypes.data, None))
thread.start()
thread.join()
assert (out == 2400 * 2401 / 2).all(), out
"""


def test_a_large_kernel_runs_on_a_small_stack():
    assert subprocess.run([sys.executable, "-c", DEEP_GRAPH_SCRIPT]).returncode == 0
