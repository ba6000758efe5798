"""Emission of LLVM assembly as text, which is many times faster than llvmlite's IR builder."""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

type Register = str


@dataclass
class LoopVariable:
    """A loop-carried value."""

    type: str
    value: Register


class Writer:
    """Accumulates the instructions of one function body."""

    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.block = "entry"
        self.declarations: set[str] = set()
        self._numbers = count()

    def emit(self, instruction: str) -> None:
        """Append an `instruction` that has no result."""
        self.lines.append(instruction)

    def assign(self, instruction: str) -> Register:
        """Append `instruction` and return the register of its result."""
        register = f"%v{next(self._numbers)}"
        self.lines.append(f"{register} = {instruction}")
        return register

    def format_call(self, name: str, result_type: str, *args: tuple[str, Register], flags: str = "") -> str:
        """Declare the function `name` and return a call with `flags`. `args` are (type, register) pairs."""
        self.declarations.add(f"declare {result_type} @{name}({', '.join(kind for kind, _ in args)})")
        return f"call {flags} {result_type} @{name}({', '.join(' '.join(arg) for arg in args)})"

    def offset_pointer(self, pointer: Register, index: Register | int, element: str = "double") -> Register:
        """Return `pointer` advanced by `index` values of the type `element`."""
        return self.assign(f"getelementptr {element}, ptr {pointer}, i64 {index}") if index else pointer

    def compute_index(
        self, terms: Sequence[tuple[Register, int]], start: Register | int = 0
    ) -> Register | int:
        """Return `start` plus the products of the (counter, stride) pairs in `terms`."""
        for counter, stride in terms:
            if stride:
                term = counter if stride == 1 else self.assign(f"mul i64 {counter}, {stride}")
                start = self.assign(f"add i64 {start}, {term}") if start else term
        return start

    @contextmanager
    def emit_loop(
        self,
        stop: Register | int,
        start: Register | int = 0,
        step: int = 1,
        variables: Sequence[LoopVariable] = (),
    ) -> Iterator[Register]:
        """Yield the counter of a do-while loop from `start` to `stop` by `step`.

        The body updates the `value` of each of `variables`.
        """
        if isinstance(start, int) and isinstance(stop, int) and stop <= start:
            raise ValueError(f"`stop` must exceed `start` in a do-while loop, got {stop} and {start}.")
        preheader, name = self.block, f"loop{next(self._numbers)}"
        self.lines += [f"br label %{name}", f"{name}:"]
        self.block, header_index = name, len(self.lines)
        counter = f"%{name}.i"
        initial_values = [variable.value for variable in variables]
        for index, variable in enumerate(variables):
            variable.value = f"%{name}.c{index}"
        yield counter
        # The xor, which instruction selection removes, hides the induction variable from LLVM's loop strength
        # reduction. That pass would take 40% of the compile time, and the addresses already suit x86 and Arm.
        next_counter = self.assign(f"xor i64 {self.assign(f'add nuw nsw i64 {counter}, {step}')}, 0")
        condition = self.assign(f"icmp slt i64 {next_counter}, {stop}")
        self.lines[header_index:header_index] = [
            f"{counter} = phi i64 [{start}, %{preheader}], [{next_counter}, %{self.block}]",
            *(
                f"%{name}.c{index} = phi {item.type} [{initial}, %{preheader}], [{item.value}, %{self.block}]"
                for index, (item, initial) in enumerate(zip(variables, initial_values, strict=True))
            ),
        ]
        self.block = f"{name}.end"
        self.lines += [f"br i1 {condition}, label %{name}, label %{self.block}", f"{self.block}:"]

    def emit_cold_branch(
        self, condition: Register, value_type: str, emit_body: Callable[[], Register], default: Register
    ) -> Register:
        """Return the result of `emit_body` if the unlikely `condition` holds, and `default` otherwise."""
        predecessor, name = self.block, f"cold{next(self._numbers)}"
        weights = '!prof !{!"branch_weights", i32 1, i32 100000}'
        self.lines += [f"br i1 {condition}, label %{name}, label %{name}.end, {weights}", f"{name}:"]
        self.block = name
        incoming = f"[{emit_body()}, %{self.block}], [{default}, %{predecessor}]"
        self.block = f"{name}.end"
        self.lines += [f"br label %{self.block}", f"{self.block}:"]
        return self.assign(f"phi {value_type} {incoming}")


def format_address(address: int) -> Register:
    """Return `address` as a pointer constant."""
    return f"inttoptr (i64 {address} to ptr)"


@dataclass(frozen=True)
class VectorBuilder:
    """Emits instructions on vectors of `width` doubles. A width of 1 is a scalar.

    The `contract` flag allows fused multiply-adds. No flag assumes finite values: the sampler relies on NaN.
    """

    writer: Writer
    width: int

    def get_type(self, element: str) -> str:
        """Return the vector type with lanes of the type `element`."""
        return element if self.width == 1 else f"<{self.width} x {element}>"

    @property
    def type(self) -> str:
        """Return the vector type of doubles."""
        return self.get_type("double")

    def format_double(self, value: float) -> Register:
        """Return the constant with the double `value` in every lane."""
        return self.format_constant(f"0x{struct.pack('>d', value).hex()}", "double")

    def format_constant(self, value: int | str, element: str = "i64") -> Register:
        """Return the constant with `value`, of the type `element`, in every lane."""
        return str(value) if self.width == 1 else f"splat ({element} {value})"

    def _format_operand(self, value: Register | float) -> Register:
        return value if isinstance(value, str) else self.format_double(value)

    def compute(self, op: str, a: Register | float, b: Register | float) -> Register:
        """Apply `op` (add, sub, mul or div) to `a` and `b`."""
        operands = f"{self._format_operand(a)}, {self._format_operand(b)}"
        return self.writer.assign(f"f{op} contract {self.type} {operands}")

    def multiply_add(self, a: Register | float, b: Register | float, c: Register | float) -> Register:
        """Compute `a * b + c`."""
        return self.compute("add", self.compute("mul", a, b), c)

    def compare(self, predicate: str, a: Register, b: Register | float) -> Register:
        """Compare `a` with `b` by an `fcmp` `predicate` and return the mask."""
        return self.writer.assign(f"fcmp {predicate} {self.type} {a}, {self._format_operand(b)}")

    def select(self, mask: Register, a: Register | float, b: Register | float) -> Register:
        """Select `a` in the lanes where `mask` is set, and `b` in the others."""
        choices = f"{self.type} {self._format_operand(a)}, {self.type} {self._format_operand(b)}"
        return self.writer.assign(f"select {self.get_type('i1')} {mask}, {choices}")

    def call_intrinsic(self, name: str, *args: Register) -> Register:
        """Call the LLVM intrinsic `name` on `args`."""
        suffix = "f64" if self.width == 1 else f"v{self.width}f64"
        typed_args = ((self.type, arg) for arg in args)
        return self.writer.assign(self.writer.format_call(f"llvm.{name}.{suffix}", self.type, *typed_args))

    def load(self, pointer: Register) -> Register:
        """Load a vector from `pointer`."""
        return self.writer.assign(f"load {self.type}, ptr {pointer}, align 8")

    def store(self, value: Register, pointer: Register) -> None:
        """Store `value` at `pointer`."""
        self.writer.emit(f"store {self.type} {value}, ptr {pointer}, align 8")

    def accumulate(self, value: Register, pointer: Register) -> None:
        """Add `value` to the vector at `pointer`."""
        self.store(self.compute("add", self.load(pointer), value), pointer)

    def splat(self, scalar: Register, element: str = "double") -> Register:
        """Broadcast `scalar`, of the type `element`, to every lane."""
        if self.width == 1:
            return scalar
        kind, lane_indices = self.get_type(element), f"{self.get_type('i32')} zeroinitializer"
        vector = self.writer.assign(f"insertelement {kind} poison, {element} {scalar}, i32 0")
        return self.writer.assign(f"shufflevector {kind} {vector}, {kind} poison, {lane_indices}")

    def pack(self, scalars: Sequence[Register]) -> Register:
        """Build a vector from `scalars`."""
        if self.width == 1:
            return scalars[0]
        vector = "poison"
        for lane, scalar in enumerate(scalars):
            vector = self.writer.assign(f"insertelement {self.type} {vector}, double {scalar}, i32 {lane}")
        return vector

    def unpack(self, vector: Register) -> list[Register]:
        """Extract the lanes of `vector`."""
        if self.width == 1:
            return [vector]
        prefix = f"extractelement {self.type} {vector}"
        return [self.writer.assign(f"{prefix}, i32 {lane}") for lane in range(self.width)]

    def sum_lanes(self, vector: Register) -> Register:
        """Sum the lanes of `vector` to a scalar."""
        if self.width == 1:
            return vector
        name, args = f"llvm.vector.reduce.fadd.v{self.width}f64", (("double", "-0.0"), (self.type, vector))
        return self.writer.assign(self.writer.format_call(name, "double", *args, flags="reassoc"))
