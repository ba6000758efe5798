"""Compilation of LLVM assembly to machine code in this process. All platform-specific code is here."""

import ctypes
import sys
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from mixlang.codegen.llvm.modules import split_module
from mixlang.common.parallel import MAX_THREADS, count_available_cores

C_RUNTIME_SYMBOLS = (
    *("malloc", "free", "memcpy", "memset"),
    *("atan", "cos", "exp", "floor", "log", "pow", "sin", "sqrt", "tanh"),
)
"""The C functions that a kernel may call by name."""

_LLVM_LOCK = threading.Lock()


@cache
def _initialize_llvm() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if sys.platform == "win32":
        # Several C runtimes can be loaded at once, and LLVM would bind each name to the first it finds.
        # Windows also requires a call of `__chkstk` in each function whose frame exceeds a page.
        for library, names in (("ucrtbase", C_RUNTIME_SYMBOLS), ("ntdll", ("__chkstk",))):
            for name in names:
                llvm.add_symbol(name, ctypes.cast(ctypes.CDLL(library)[name], ctypes.c_void_p).value)


def _get_cpu_features() -> str:
    try:
        return str(llvm.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every platform; the CPU name then implies them
        return ""


def create_target_machine(triple: str, cpu: str, features: str, optimize: bool) -> Any:
    """Return a JIT target machine for `triple`, `cpu` and `features`. `optimize` selects -O2 over -O0."""
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(
        cpu=cpu,
        features=features,
        opt=2 if optimize else 0,
        reloc={"x86": "static", "ppc": "pic"}.get(target.name[:3], "default"),
        codemodel="jitdefault",
        jit=True,
    )


class MachineCode:
    """Object files that other threads are still generating. They are linked at the first use."""

    def __init__(self, objects: Sequence[Future[bytes]]) -> None:
        self._objects = objects
        self._engine: Any = None

    def get_function_address(self, name: str) -> int:
        """Return the address of the function `name`, which is valid for the life of this object."""
        objects = [future.result() for future in self._objects]
        with _LLVM_LOCK:
            self._engine = self._engine or _link_objects(objects)
            return int(self._engine.get_function_address(name))


def compile_assembly(assembly: str, optimize: bool, promote_locals: bool = False) -> MachineCode:
    """Start to compile the module `assembly` in other threads. `optimize` applies to the back end only.

    Loops are fused and vectorized as they are emitted, so the only IR passes are those of `promote_locals`,
    which moves stack variables to registers.
    """
    parts = split_module(assembly, min(count_available_cores(), MAX_THREADS))
    pool, objects = ThreadPoolExecutor(len(parts)), []
    for part in parts:
        with _LLVM_LOCK:
            module, machine = _parse_module(part), _create_host_machine(optimize)
            module.verify()
            if promote_locals:
                passes = llvm.create_new_module_pass_manager()
                passes.add_sroa_pass()
                passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        objects.append(pool.submit(_emit_object, module, machine))
    pool.shutdown(wait=False)
    return MachineCode(objects)


def _create_host_machine(optimize: bool) -> Any:
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    return create_target_machine(triple, cpu, _get_cpu_features(), optimize)


def _parse_module(assembly: str) -> Any:
    _initialize_llvm()
    # A private context is freed with its module; the global context never frees its constants.
    module = llvm.parse_assembly(assembly, llvm.create_context())
    module.triple = llvm.get_process_triple()
    return module


def _emit_object(module: Any, machine: Any) -> bytes:
    """Return the object file of `module`, and free it.

    llvmlite takes one global lock in every call. LLVM needs none for a private context and a private
    `machine`, so this calls the function inside llvmlite's wrapper.
    """
    wrapper = ffi.lib.LLVMPY_TargetMachineEmitToMemory
    with module, ffi.OutputString() as error:
        if not (buffer := getattr(wrapper, "_cfn", wrapper)(machine, module, 1, error)):
            raise RuntimeError(f"LLVM cannot compile the module: {error}")
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _link_objects(objects: Sequence[bytes]) -> Any:
    """Return an execution engine that has loaded `objects`."""
    context = llvm.create_context()
    module = llvm.parse_assembly("", context)
    module.triple = llvm.get_process_triple()
    engine = llvm.create_mcjit_compiler(module, _create_host_machine(optimize=False))
    # The garbage collector finalizes a cycle in any order, and freeing the context before its engine
    # crashes. This external reference keeps the context out of any such cycle.
    weakref.finalize(engine, id, context)
    for data in objects:
        engine.add_object_file(llvm.ObjectFileRef.from_data(data))
    engine.finalize_object()
    return engine
