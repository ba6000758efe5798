"""The instructions for each scalar operation. `exp` and `log` are inlined so that they run on vectors."""

import ctypes
import math
import re
from collections.abc import Callable, Sequence
from functools import cache

from scipy.special import cython_special

from mixlang.codegen.graph.operations import NEGATIVE_DOMAIN_OPS, UnsupportedOperationError
from mixlang.codegen.llvm.writer import LoopVariable, Register, VectorBuilder, Writer, format_address

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDING_OFFSET = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_MANTISSA_MASK = 2**52 - 1
_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq"}
_INTRINSICS = {"abs": "fabs"} | {
    name: name for name in ("sqrt", "floor", "pow", "sin", "cos", "atan", "tanh")
}


def emit_logical(simd: VectorBuilder, op: str, args: Sequence[Register]) -> Register:
    """Emit the logical `op` with `simd` and return a mask. The `args` of and, or and not are masks."""
    if op in _PREDICATES:
        return simd.compare(_PREDICATES[op], *args)
    if op == "not":
        op, args = "xor", [args[0], simd.format_constant("true", "i1")]
    return simd.writer.assign(f"{op} {simd.get_type('i1')} {args[0]}, {args[1]}")


def emit_arithmetic(simd: VectorBuilder, op: str, args: Sequence[Register]) -> Register:
    """Emit the numeric `op` on `args` with `simd` and return its result."""
    if op in ("add", "sub", "mul", "div"):
        return simd.compute(op, *args)
    if op == "neg":
        return simd.writer.assign(f"fneg {simd.type} {args[0]}")
    if op in _INTRINSICS:
        return simd.call_intrinsic(_INTRINSICS[op], *args)
    if op in ("exp", "log") and simd.width == 1:
        return simd.call_intrinsic(op, *args)
    if op in _VECTORIZED_OPS and simd.width > 1:
        return _VECTORIZED_OPS[op](simd, *args)
    if op in NEGATIVE_DOMAIN_OPS:
        return _emit_negative_domain(simd, NEGATIVE_DOMAIN_OPS[op], *args)
    lanes = zip(*map(simd.unpack, args), strict=True)
    return simd.pack([_call_scipy(simd.writer, op, scalars) for scalars in lanes])


def _call_scipy(writer: Writer, name: str, args: Sequence[Register]) -> Register:
    callee = format_address(_find_scipy_function(name, len(args)))
    return writer.assign(f"call double {callee}({''.join(f'double {arg}, ' for arg in args)}i32 0)")


@cache
def _find_scipy_function(name: str, arity: int) -> int:
    """Return the address of the overload of `name` on `arity` doubles in SciPy's Cython API."""
    signature = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_IsValid", ctypes.pythonapi)
    )
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    for key, capsule in vars(cython_special)["__pyx_capi__"].items():
        if re.fullmatch(rf"(__pyx_fuse_[\d_]+)?{name}", key) and is_valid(capsule, signature):
            return int(get_pointer(capsule, signature))
    raise UnsupportedOperationError(name)


def _emit_negative_domain(simd: VectorBuilder, name: str, x: Register, default: Register) -> Register:
    """Return SciPy's function `name` of `x` in the lanes where `x` < 0, and `default` in the others."""
    writer, is_negative = simd.writer, simd.compare("olt", x, 0.0)
    if simd.width == 1:
        return writer.emit_cold_branch(is_negative, "double", lambda: _call_scipy(writer, name, [x]), default)

    def emit_calls() -> Register:
        result = LoopVariable(simd.type, x)
        with writer.emit_loop(simd.width, variables=[result]) as lane:
            value = _call_scipy(writer, name, [writer.assign(f"extractelement {simd.type} {x}, i64 {lane}")])
            result.value = writer.assign(
                f"insertelement {simd.type} {result.value}, double {value}, i64 {lane}"
            )
        return simd.select(is_negative, result.value, default)

    reduction = f"llvm.vector.reduce.or.v{simd.width}i1"
    has_negative = writer.assign(writer.format_call(reduction, "i1", (simd.get_type("i1"), is_negative)))
    return writer.emit_cold_branch(has_negative, simd.type, emit_calls, default)


def _emit_polynomial(simd: VectorBuilder, x: Register, coefficients: Sequence[float]) -> Register:
    """Evaluate by Estrin's scheme, which has shorter dependency chains than Horner's."""
    terms: list[Register] = [simd.format_double(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        unpaired = terms[-1:] if len(terms) % 2 else []
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [simd.multiply_add(high, x, low) for low, high in pairs] + unpaired
        x = simd.compute("mul", x, x)
    return terms[0]


def _cast_to_bits(simd: VectorBuilder, x: Register) -> Register:
    return simd.writer.assign(f"bitcast {simd.type} {x} to {simd.get_type('i64')}")


def _cast_to_double(simd: VectorBuilder, bits: Register) -> Register:
    return simd.writer.assign(f"bitcast {simd.get_type('i64')} {bits} to {simd.type}")


def _transform_bits(simd: VectorBuilder, bits: Register, *steps: tuple[str, int]) -> Register:
    """Apply each (integer instruction, constant operand) pair of `steps` to `bits`."""
    for op, operand in steps:
        bits = simd.writer.assign(f"{op} {simd.get_type('i64')} {bits}, {simd.format_constant(operand)}")
    return bits


def _emit_exp(simd: VectorBuilder, x: Register) -> Register:
    """Compute 2^k exp(r) with |r| <= log(2) / 2. Results below 1e-307 are flushed to 0."""
    rounded = simd.multiply_add(x, 1 / math.log(2), _ROUNDING_OFFSET)
    k = simd.compute("sub", rounded, _ROUNDING_OFFSET)
    r = simd.multiply_add(k, -_LN2_LOW, simd.multiply_add(k, -_LN2_HIGH, x))
    series = _emit_polynomial(simd, r, [2 / math.factorial(n) for n in range(13)])
    half_scale_bits = _transform_bits(simd, _cast_to_bits(simd, rounded), ("add", 1022), ("shl", 52))
    result = simd.compute("mul", series, _cast_to_double(simd, half_scale_bits))
    result = simd.select(simd.compare("olt", x, -707.0), 0.0, result)
    return simd.select(simd.compare("ogt", x, 709.78), math.inf, result)


def _extract_exponent(simd: VectorBuilder, bits: Register) -> Register:
    biased = _cast_to_double(simd, _transform_bits(simd, bits, ("lshr", 52), ("or", 0x433 << 52)))
    return simd.compute("sub", biased, 2.0**52 + 1023)


def _emit_log(simd: VectorBuilder, x: Register, x_minus_one: Register | None = None) -> Register:
    """Compute k log(2) + 2 atanh((m - 1) / (m + 1)) for `x` = 2^k m, with sqrt(1/2) <= m < sqrt(2).

    `x_minus_one` is given where it is more precise than `x`. An `x` below 2.3e-308 is treated as 0.
    """
    bits = _transform_bits(simd, _cast_to_bits(simd, x), ("add", (1023 << 52) - _SQRT_HALF_BITS))
    k = _extract_exponent(simd, bits)
    m = _cast_to_double(simd, _transform_bits(simd, bits, ("and", _MANTISSA_MASK), ("add", _SQRT_HALF_BITS)))
    f = simd.compute("sub", m, 1.0)
    if x_minus_one is not None:
        f = simd.select(simd.compare("oeq", k, 0.0), x_minus_one, f)
    s = simd.compute("div", f, simd.compute("add", f, 2.0))
    series = _emit_polynomial(simd, simd.compute("mul", s, s), [2 / n for n in range(1, 21, 2)])
    result = simd.multiply_add(k, math.log(2), simd.compute("mul", s, series))
    nonpositive_result = simd.select(simd.compare("olt", x, 0.0), math.nan, -math.inf)
    positive_result = simd.select(simd.compare("olt", x, math.inf), result, x)
    return simd.select(simd.compare("olt", x, 2.3e-308), nonpositive_result, positive_result)


_VECTORIZED_OPS: dict[str, Callable[..., Register]] = {
    "exp": _emit_exp,
    "log": _emit_log,
    "log1p": lambda simd, x: _emit_log(simd, simd.compute("add", x, 1.0), x),
}


class SumAccumulator:
    """A running sum in each lane."""

    identity = 0.0

    def __init__(self, simd: VectorBuilder) -> None:
        self.simd, self.total = simd, LoopVariable(simd.type, simd.format_double(0.0))
        self.variables = [self.total]

    def add(self, x: Register) -> None:
        """Accumulate the vector `x`."""
        self.total.value = self.simd.compute("add", self.total.value, x)

    def reduce_lanes(self) -> Register:
        """Return the scalar result over all lanes."""
        return self.simd.sum_lanes(self.total.value)


class LogSumAccumulator(SumAccumulator):
    """A sum of logarithms, as a product of mantissas and a sum of exponents. NaN unless all x > 0."""

    identity = 1.0

    def __init__(self, simd: VectorBuilder) -> None:
        super().__init__(simd)
        self.mantissa = LoopVariable(simd.type, simd.format_double(1.0))
        self.variables.append(self.mantissa)

    def add(self, x: Register) -> None:
        """Accumulate the logarithm of the vector `x`."""
        simd = self.simd
        bits = _cast_to_bits(simd, simd.compute("mul", self.mantissa.value, x))
        mantissa_bits = _transform_bits(simd, bits, ("and", _MANTISSA_MASK), ("or", 1023 << 52))
        self.mantissa.value = _cast_to_double(simd, mantissa_bits)
        k = _extract_exponent(simd, bits)  # -1023 for zero; at least 1024 if negative or not finite
        super().add(simd.select(simd.compare("olt", simd.call_intrinsic("fabs", k), 1023.0), k, math.nan))

    def reduce_lanes(self) -> Register:
        """Return the scalar result over all lanes."""
        simd, scalar = self.simd, VectorBuilder(self.simd.writer, 1)
        logs = [scalar.call_intrinsic("log", lane) for lane in simd.unpack(self.mantissa.value)]
        return simd.sum_lanes(simd.multiply_add(self.total.value, math.log(2), simd.pack(logs)))
