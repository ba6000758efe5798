"""The body of one compiled function: control flow, run-time checks, scratch space and array operations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from mixlang.codegen.llvm.writer import Register, VectorBuilder, Writer
from mixlang.codegen.routines.values import ArrayView, Scalar, Value, VectorExpression

CONTEXT = "%context"
"""The first parameter of each function. It points to the slots `has_failed`, `scratch` and `scratch_end`."""
LANE_COUNT = 4


class Frame(Writer):
    """A writer with local variables. A failed check sets `has_failed` and returns through every caller."""

    def __init__(self) -> None:
        super().__init__()
        self.scalar = VectorBuilder(self, 1)
        self.uses_scratch = False
        self._labels = count()

    def allocate_local(self, kind: str) -> Register:
        """Return a pointer to a new stack variable of the type `kind`."""
        pointer = self.assign(f"alloca {kind}")
        self.lines.insert(1, self.lines.pop())
        return pointer

    def load_slot(self, pointer: Register, index: Register | int, kind: str) -> Register:
        """Load a value of the type `kind` from the 8-byte slot `index` after `pointer`."""
        return self.assign(f"load {kind}, ptr {self.offset_pointer(pointer, index, 'i64')}")

    def store_slot(self, pointer: Register, index: int, kind: str, value: Register) -> None:
        """Store `value`, of the type `kind`, in the 8-byte slot `index` after `pointer`."""
        self.emit(f"store {kind} {value}, ptr {self.offset_pointer(pointer, index, 'i64')}")

    def create_label(self) -> str:
        """Return an unused block label."""
        return f"block{next(self._labels)}"

    def start_block(self, terminator: str, label: str | None = None) -> None:
        """End the current block with `terminator`, and continue in `label` or in an unreachable block."""
        self.block = label or self.create_label()
        self.lines += [terminator, f"{self.block}:"]

    def check(self, comparison: str) -> None:
        """Fail unless the operands of the `icmp` instruction satisfy `comparison`."""
        condition, label = self.assign(f"icmp {comparison}"), self.create_label()
        self.start_block(f"br i1 {condition}, label %{label}, label %fail, !prof !0", label)

    @contextmanager
    def emit_while(self, emit_condition: Callable[[], Register]) -> Iterator[str]:
        """Repeat the body while the result of `emit_condition` is true. Yield the label after the loop."""
        header, body, end = (self.create_label() for _ in range(3))
        self.start_block(f"br label %{header}", header)
        self.start_block(f"br i1 {emit_condition()}, label %{body}, label %{end}", body)
        yield end
        self.start_block(f"br label %{header}", end)

    @contextmanager
    def emit_range(self, start: Register, stop: Register, step: int) -> Iterator[tuple[Register, str]]:
        """Yield the counter of a loop over `range(start, stop, step)`, and the label after the loop."""
        pointer, predicate = self.allocate_local("i64"), "slt" if step > 0 else "sgt"
        self.store_slot(pointer, 0, "i64", start)
        with self.emit_while(
            lambda: self.assign(f"icmp {predicate} i64 {self.load_slot(pointer, 0, 'i64')}, {stop}")
        ) as end:
            counter = self.load_slot(pointer, 0, "i64")
            yield counter, end
            self.store_slot(pointer, 0, "i64", self.assign(f"add nsw i64 {counter}, {step}"))

    def convert_scalar(self, value: Value, kind: str) -> Register:
        """Return the scalar `value` as the type `kind`. Only an integer converts, to a double."""
        if not isinstance(value, Scalar) or (value.type != kind and (value.type, kind) != ("i64", "double")):
            raise TypeError(f"expected a scalar of type {kind}, got {value}")
        return value.register if value.type == kind else self.assign(f"sitofp i64 {value.register} to double")

    def compute_size(self, shape: tuple[Register, ...]) -> Register:
        """Return the product of `shape`."""
        size = shape[0] if shape else "1"
        for length in shape[1:]:
            size = self.assign(f"mul i64 {size}, {length}")
        return size

    def allocate_array(self, shape: tuple[Register, ...]) -> ArrayView:
        """Return an uninitialised array of `shape` in the scratch space, valid until the function returns."""
        self.uses_scratch = True
        for length in shape:  # with at most two such lengths, the size cannot overflow
            self.check(f"ult i64 {length}, {2**29}")
        pointer = self.load_slot(CONTEXT, 1, "ptr")
        end = self.offset_pointer(pointer, self.compute_size(shape))
        self.check(f"ule ptr {end}, {self.load_slot(CONTEXT, 2, 'ptr')}")
        self.store_slot(CONTEXT, 1, "ptr", end)
        return ArrayView("double", pointer, shape)

    def index_array(self, array: ArrayView, index: Register) -> ArrayView:
        """Return the subarray of `array` at `index` on its first axis."""
        self.check(f"ult i64 {index}, {array.shape[0]}")
        return ArrayView(array.element, self._get_row_pointer(array, index), array.shape[1:])

    def slice_array(self, array: ArrayView, start: Register, stop: Register) -> ArrayView:
        """Return the part of `array` from `start` to `stop` on its first axis."""
        if stop != array.shape[0]:
            self.check(f"ule i64 {stop}, {array.shape[0]}")
        if start == "0":
            return ArrayView(array.element, array.pointer, (stop, *array.shape[1:]))
        self.check(f"ule i64 {start}, {stop}")
        length = self.assign(f"sub i64 {stop}, {start}")
        return ArrayView(array.element, self._get_row_pointer(array, start), (length, *array.shape[1:]))

    def _get_row_pointer(self, array: ArrayView, index: Register) -> Register:
        return self.offset_pointer(array.pointer, self.compute_size((index, *array.shape[1:])), array.element)

    def load_element(self, element: ArrayView) -> Scalar:
        """Return the value of `element`, an array without axes."""
        value = self.assign(f"load {element.element}, ptr {element.pointer}")
        if element.element == "double":
            return Scalar("double", value)
        return Scalar("i64", self.assign(f"zext i32 {value} to i64"))

    def as_vector(self, value: Value, length: Register | None = None) -> VectorExpression:
        """Return `value` as a vector. If `length` is given, check it, or broadcast a scalar to it."""
        if isinstance(value, Scalar) and length:
            scalar = self.convert_scalar(value, "double")
            return VectorExpression(length, lambda simd, _: simd.splat(scalar))
        if isinstance(value, ArrayView) and (value.element, len(value.shape)) == ("double", 1):
            pointer = value.pointer
            value = VectorExpression(
                value.shape[0], lambda simd, i: simd.load(self.offset_pointer(pointer, i))
            )
        if not isinstance(value, VectorExpression):
            raise TypeError(f"expected a vector of doubles, got {value}")
        if length and length != value.length:
            self.check(f"eq i64 {length}, {value.length}")
        return value

    def gather_elements(self, source: ArrayView, indices: ArrayView) -> VectorExpression:
        """Return the elements of the vector `source` at `indices`."""
        if (source.element, len(source.shape), indices.element) != ("double", 1, "i32"):
            raise TypeError(f"expected a vector and indices, got {source} and {indices}")

        def emit_elements(simd: VectorBuilder, start: Register) -> Register:
            first, lanes = self.offset_pointer(indices.pointer, start, "i32"), []
            for lane in range(simd.width):
                index = self.load_element(ArrayView("i32", self.offset_pointer(first, lane, "i32"), ()))
                lanes.append(self.load_element(self.index_array(source, index.register)).register)
            return simd.pack(lanes)

        return VectorExpression(indices.shape[0], emit_elements, has_gather=True)

    def _iter_passes(
        self, length: Register, width: int
    ) -> Iterator[tuple[VectorBuilder, Register, Register]]:
        """Yield the builder and the index range of the vectorized loop, and then of the remainder loop."""
        boundary = self.assign(f"and i64 {length}, {-width}")
        yield VectorBuilder(self, width), "0", boundary
        yield self.scalar, boundary, length

    def store_vector(self, target: ArrayView, value: Value) -> None:
        """Assign `value`, a vector or a scalar, to the vector `target`."""
        vector = self.as_vector(value, self.as_vector(target).length)
        for simd, start, stop in self._iter_passes(vector.length, LANE_COUNT):
            with self.emit_range(start, stop, simd.width) as (index, _):
                simd.store(vector.emit_elements(simd, index), self.offset_pointer(target.pointer, index))

    def sum_vector(self, vector: VectorExpression) -> Scalar:
        """Return the sum of the elements of `vector`."""
        # Two registers of partial sums hide the latency of the additions, unless the loads dominate.
        width, total = LANE_COUNT if vector.has_gather else 2 * LANE_COUNT, self.scalar.format_double(0.0)
        for simd, start, stop in self._iter_passes(vector.length, width):
            pointer = self.allocate_local(simd.type)
            simd.store(simd.splat(total), pointer)
            with self.emit_range(start, stop, simd.width) as (index, _):
                simd.accumulate(vector.emit_elements(simd, index), pointer)
            total = simd.sum_lanes(simd.load(pointer))
        return Scalar("double", total)
