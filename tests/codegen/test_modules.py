"""Modules are split and compiled on several threads, outside llvmlite's lock."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest
from llvmlite.binding import ffi

from mixlang.codegen.llvm import jit, modules


def format_chain(length, increment):
    """Return a module in which `f{k}` adds `increment` to the result of `f{k - 1}`."""
    functions = ["define internal i64 @f0(i64 %x) nounwind {\nret i64 %x\n}"]
    for index in range(1, length + 1):
        body = f"%y = call i64 @f{index - 1}(i64 %x)\n%z = add i64 %y, {increment}\nret i64 %z"
        functions.append(f"define {'internal ' * (index < length)}i64 @f{index}(i64 %x) {{\n{body}\n}}")
    return "\n".join(functions)


@pytest.fixture(autouse=True)
def split_short_modules(monkeypatch):
    monkeypatch.setattr(modules, "MIN_MODULE_LINES", 1)
    monkeypatch.setattr(jit, "count_available_cores", lambda: 4)


def test_each_function_is_defined_once_and_declared_elsewhere():
    parts = modules.split_module(format_chain(8, 1), 3)
    assert [(part.count("define "), part.count("declare ")) for part in parts] == [(3, 6)] * 3


def test_concurrent_modules_with_the_same_names_link_to_their_own_functions():
    def compile_and_call(increment):
        code = jit.compile_assembly(format_chain(10, increment), optimize=increment % 2 == 0)
        return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(code.get_function_address("f10"))(7)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compile_and_call, range(24))) == [7 + 10 * increment for increment in range(24)]


def test_llvmlite_exposes_its_unlocked_function():
    assert callable(ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn)
