"""Kernels cross-compile for each supported platform, and need only functions that its C runtime exports."""

import re

import llvmlite.binding as llvm
import pytest

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.autodiff import compute_gradient
from mixlang.codegen.graph.nodes import Node, apply_op
from mixlang.codegen.llvm import jit
from mixlang.codegen.llvm.entry_point import EntryPoint, build_module

OPS = ("exp", "log", "log1p", "sqrt", "abs", "floor", "sin", "cos", "atan", "tanh", "gammaln", "erf")
TARGETS = [
    ("x86_64-pc-windows-msvc", "x86-64", {"__chkstk"}),
    ("x86_64-pc-windows-msvc", "skylake-avx512", {"__chkstk"}),
    ("arm64-apple-darwin23", "apple-m1", {"bzero", "__sincos_stret"}),
    ("x86_64-apple-darwin23", "skylake", {"__bzero", "__sincos_stret"}),
    ("aarch64-unknown-linux-gnu", "generic", {"sincos"}),
]


@pytest.fixture(scope="module")
def assembly():
    point = Node("input", (300,))
    arrays = point, graph.sum_elements(point)
    terms = [apply_op(op, x) for op in OPS for x in arrays] + [apply_op("pow", x, x) for x in arrays]
    density = sum(map(graph.sum_elements, terms))
    results = {"%gradient": compute_gradient(density, point), "%logp": density}
    return build_module(point, EntryPoint("kernel", results, density))[0]


@pytest.mark.parametrize(("triple", "cpu", "system_symbols"), TARGETS)
def test_external_symbols_are_known(assembly, triple, cpu, system_symbols):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = jit.create_target_machine(triple, cpu, "", optimize=True)
    except RuntimeError:
        pytest.skip(f"this build of llvmlite has no back end for {triple}")
    module = llvm.parse_assembly(assembly)
    module.triple = triple
    pattern = r"^\s*(?:bl\s+|callq\s+|movabsq\s+\$|(?:adrp|movz)\s+x\d+, (?:#:abs_g0_nc:|:got:)?)([a-z_]\w*)"
    symbols = set(re.findall(pattern, machine.emit_assembly(module), re.MULTILINE))
    symbols = {name.removeprefix("_") if "apple" in triple else name for name in symbols}
    # The other symbols are the kernel's own functions and constant pools.
    external_symbols = {name for name in symbols if not re.match(r"part\d|l?CPI|__(real|[xyz]mm)", name)}
    assert {"malloc", "pow"} <= external_symbols <= {*jit.C_RUNTIME_SYMBOLS, *system_symbols}
