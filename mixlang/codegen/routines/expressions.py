"""Translation of the expressions of a routine."""

import ast
import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from mixlang.codegen.llvm.instructions import emit_arithmetic
from mixlang.codegen.llvm.writer import Register, VectorBuilder, format_address
from mixlang.codegen.routines.frame import Frame
from mixlang.codegen.routines.values import (
    ArrayView,
    RecordTuple,
    Reference,
    Scalar,
    ScalarDensity,
    Static,
    Value,
    VectorDensity,
    VectorExpression,
    VectorTransform,
    build_value,
    list_slots,
    replace_registers,
)

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_FUNCTIONS: dict[Any, str] = {np.sqrt: "sqrt", np.log: "log", np.exp: "exp", np.cos: "cos", np.sin: "sin"}
_FUNCTIONS[abs] = "abs"
_PREDICATES = {  # of doubles and of integers
    ast.Lt: ("olt", "slt"),
    ast.LtE: ("ole", "sle"),
    ast.Gt: ("ogt", "sgt"),
    ast.GtE: ("oge", "sge"),
    ast.Eq: ("oeq", "eq"),
    ast.NotEq: ("une", "ne"),
}
_GENERATOR_METHODS = {  # the functions of NumPy's C API, with their counts of further arguments
    "random": ("random_standard_uniform", 0),
    "standard_normal": ("random_standard_normal", 0),
    "standard_gamma": ("random_standard_gamma", 1),
}


@cache
def _find_generator_function(name: str) -> Register:
    library = ctypes.CDLL(np.random._generator.__file__)
    return format_address(ctypes.cast(library[name], ctypes.c_void_p).value or 0)


@cache
def get_field_layout(kind: type) -> dict[str, tuple[Any, int]]:
    """Return the annotation and the first slot of each field of the record class `kind`."""
    layout, start = {}, 0
    for field in fields(kind):
        layout[field.name] = field.type, start
        start += len(list_slots(build_value(field.type, str)))
    return layout


class ExpressionTranslator:
    """Emits expressions into `frame`. `call_function` emits a call of another Python function."""

    def __init__(
        self,
        frame: Frame,
        namespace: Mapping[str, Any],
        call_function: Callable[[Frame, Any, Sequence[Value]], Value],
    ) -> None:
        self.frame, self._namespace, self._call_function = frame, namespace, call_function
        self.bindings: dict[str, Value] = {}  # the names of everything but scalars
        self.variables: dict[str, Scalar] = {}  # the type and the pointer of each scalar

    def translate(self, node: ast.expr) -> Value:
        """Return the value of `node`."""
        frame = self.frame
        match node:
            case ast.Constant(constant):
                return self._convert_object(constant)
            case ast.Name(name) if variable := self.variables.get(name):
                return Scalar(variable.type, frame.load_slot(variable.register, 0, variable.type))
            case ast.Name(name):
                return self.bindings.get(name) or self._convert_object(self._namespace[name])
            case ast.Attribute(owner, name):
                return self._get_attribute(self.translate(owner), name)
            case ast.Subscript():
                value = self.translate_location(node)
                return (
                    frame.load_element(value) if isinstance(value, ArrayView) and not value.shape else value
                )
            case ast.BinOp(left, operator, right):
                return self.apply_operator(operator, self.translate(left), self.translate(right))
            case ast.UnaryOp(ast.USub(), operand):
                return self.apply_operator(ast.Mult(), Scalar("i64", "-1"), self.translate(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return Scalar("i1", frame.assign(f"xor i1 {self.translate_as(operand, 'i1')}, true"))
            case ast.BoolOp(operator, [first, second]):
                return self._translate_short_circuit(operator, first, second)
            case ast.Compare(left, [operator], [right]):
                return self._compare(operator, self.translate(left), self.translate(right))
            case ast.Call(function, args, []):
                return self._translate_call(function, args)
        raise TypeError(f"unsupported expression `{ast.unparse(node)}`")

    def translate_as(self, node: ast.expr, kind: str) -> Register:
        """Return the scalar `node` as the type `kind`."""
        return self.frame.convert_scalar(self.translate(node), kind)

    def translate_location(self, node: ast.Subscript) -> Value:
        """Return the part that `node` selects. An element of an array is an array without axes."""
        value, frame = self.translate(node.value), self.frame
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        for part in parts:
            if isinstance(value, RecordTuple):
                value = self.get_record(value, self.translate_as(part, "i64"))
            elif not (isinstance(value, ArrayView) and value.shape):
                raise TypeError(f"too many indices in `{ast.unparse(node)}`")
            elif not isinstance(part, ast.Slice):
                index = self.translate(part)
                if isinstance(index, ArrayView):
                    value = frame.gather_elements(value, index)
                else:
                    value = frame.index_array(value, frame.convert_scalar(index, "i64"))
            elif part.step or part is not parts[-1]:
                raise TypeError(f"the slice `{ast.unparse(node)}` is not contiguous")
            else:
                start = self.translate_as(part.lower, "i64") if part.lower else "0"
                stop = self.translate_as(part.upper, "i64") if part.upper else value.shape[0]
                value = frame.slice_array(value, start, stop)
        return value

    def get_record(self, records: RecordTuple, index: Register) -> Reference:
        """Return the element `index` of `records`."""
        self.frame.check(f"ult i64 {index}, {records.length}")
        return Reference(records.kind, self.frame.load_slot(records.pointer, index, "ptr"))

    def materialize(self, value: Value) -> Value:
        """Return `value`, stored in the scratch space if it is a vector expression."""
        if not isinstance(value, VectorExpression):
            return value
        self.frame.store_vector(array := self.frame.allocate_array((value.length,)), value)
        return array

    def apply_operator(self, operator: ast.operator, left: Value, right: Value) -> Value:
        """Return the result of the binary `operator` on `left` and `right`."""
        if isinstance(operator, ast.MatMult):
            vectors = self.frame.as_vector(left), self.frame.as_vector(right)
            return self.frame.sum_vector(self.frame.as_vector(self._map_elements("mul", *vectors)))
        if type(operator) not in _OPERATORS:
            raise TypeError(f"unsupported operator {type(operator).__name__}")
        match _OPERATORS[type(operator)], left, right:
            case "add" | "sub" | "mul" as name, Scalar("i64", a), Scalar("i64", b):
                return Scalar("i64", self.frame.assign(f"{name} i64 {a}, {b}"))
        return self._map_elements(_OPERATORS[type(operator)], left, right)

    def _map_elements(self, name: str, *args: Value) -> Value:
        frame = self.frame
        if all(isinstance(arg, Scalar) for arg in args):
            scalars = [frame.convert_scalar(arg, "double") for arg in args]
            return Scalar("double", emit_arithmetic(frame.scalar, name, scalars))
        length = frame.as_vector(next(arg for arg in args if not isinstance(arg, Scalar))).length
        vectors = [frame.as_vector(arg, length) for arg in args]

        def emit_elements(simd: VectorBuilder, index: Register) -> Register:
            return emit_arithmetic(simd, name, [vector.emit_elements(simd, index) for vector in vectors])

        return VectorExpression(length, emit_elements, any(vector.has_gather for vector in vectors))

    def _convert_object(self, value: object) -> Value:
        if isinstance(value, bool):
            return Scalar("i1", str(value).lower())
        if isinstance(value, int):
            return Scalar("i64", str(value))
        return (
            Scalar("double", self.frame.scalar.format_double(value))
            if isinstance(value, float)
            else Static(value)
        )

    def _get_attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Static):
            return self._convert_object(getattr(owner.value, name))
        if not isinstance(owner, Reference):
            raise TypeError(f"unsupported attribute `{name}` of {owner}")
        annotation, start = get_field_layout(owner.kind)[name]
        indices = count(start)
        return build_value(annotation, lambda kind: self.frame.load_slot(owner.pointer, next(indices), kind))

    def _compare(self, operator: ast.cmpop, left: Value, right: Value) -> Scalar:
        frame, (double_predicate, integer_predicate) = self.frame, _PREDICATES[type(operator)]
        match left, right:
            case Scalar("i64", a), Scalar("i64", b):
                return Scalar("i1", frame.assign(f"icmp {integer_predicate} i64 {a}, {b}"))
        a, b = (frame.convert_scalar(value, "double") for value in (left, right))
        return Scalar("i1", frame.scalar.compare(double_predicate, a, b))

    def _translate_short_circuit(self, operator: ast.boolop, first: ast.expr, second: ast.expr) -> Scalar:
        frame = self.frame
        result, body, end = frame.allocate_local("i1"), frame.create_label(), frame.create_label()
        frame.store_slot(result, 0, "i1", condition := self.translate_as(first, "i1"))
        if_true, if_false = (body, end) if isinstance(operator, ast.And) else (end, body)
        frame.start_block(f"br i1 {condition}, label %{if_true}, label %{if_false}", body)
        frame.store_slot(result, 0, "i1", self.translate_as(second, "i1"))
        frame.start_block(f"br label %{end}", end)
        return Scalar("i1", frame.load_slot(result, 0, "i1"))

    def _translate_call(self, function: ast.expr, args: Sequence[ast.expr]) -> Value:
        if isinstance(function, ast.Attribute):
            match owner := self.translate(function.value):
                case ArrayView(element, pointer, shape) if function.attr == "ravel" and not args:
                    return ArrayView(element, pointer, (self.frame.compute_size(shape),))
                case Reference(np.random.Generator, pointer):
                    return self._call_generator(pointer, function.attr, args)
            callee = self._get_attribute(owner, function.attr)
        else:
            callee = self.translate(function)
        match callee, args:
            case Reference(kind, pointer), [x] if kind is ScalarDensity:
                return self._call_density(pointer, self.translate_as(x, "double"))
            case Reference(kind, pointer), [x, out] if kind in (VectorDensity, VectorTransform):
                call = self._call_vector_density if kind is VectorDensity else self._call_transform
                return call(pointer, self._translate_stored_vector(x), self._translate_stored_vector(out))
            case Static(np.empty | np.zeros as create), [shape_node]:
                return self._create_array(shape_node, create is np.zeros)
            case Static(target), _:
                return self._call_object(target, [self.translate(arg) for arg in args])
        raise TypeError(f"unsupported call of `{ast.unparse(function)}`")

    def _create_array(self, shape: ast.expr, is_zeroed: bool) -> ArrayView:
        frame, lengths = self.frame, shape.elts if isinstance(shape, ast.Tuple) else [shape]
        if len(lengths) > 2:
            raise TypeError(f"the scratch array of shape {ast.unparse(shape)} has more than two axes")
        array = frame.allocate_array(tuple(self.translate_as(length, "i64") for length in lengths))
        if is_zeroed:
            flat = ArrayView("double", array.pointer, (frame.compute_size(array.shape),))
            frame.store_vector(flat, self._convert_object(0.0))
        return array

    def _call_object(self, target: Any, args: Sequence[Value]) -> Value:
        match args:
            case [x] if target in _FUNCTIONS:
                return self._map_elements(_FUNCTIONS[target], x)
            case [x] if target is float:
                return Scalar("double", self.frame.convert_scalar(x, "double"))
            case [x] if target is np.sum:
                return self.frame.sum_vector(self.frame.as_vector(x))
            case [ArrayView(_, _, (length, *_)) | RecordTuple(_, _, length)] if target is len:
                return Scalar("i64", length)
        args = [self.materialize(arg) for arg in args]
        if isinstance(target, type) and is_dataclass(target):
            return self._create_record(target, args)
        return self._call_function(self.frame, target, args)

    def _create_record(self, kind: type, args: Sequence[Value]) -> Reference:
        for (name, (annotation, _)), arg in zip(get_field_layout(kind).items(), args, strict=True):
            if build_value(annotation, lambda _: "") != replace_registers(arg, iter(str, None)):
                raise TypeError(f"`{name}` of {kind.__name__} must be a {annotation}, got {arg}")
        slots = [slot for arg in args for slot in list_slots(arg)]
        pointer = self.frame.allocate_local(f"[{len(slots)} x i64]")
        for index, slot in enumerate(slots):
            self.frame.store_slot(pointer, index, *slot)
        return Reference(kind, pointer)

    def _call_generator(self, generator: Register, method: str, args: Sequence[ast.expr]) -> Scalar:
        name, arity = _GENERATOR_METHODS[method]
        if len(args) != arity:
            raise TypeError(f"`{method}` takes {arity} arguments, got {len(args)}")
        rest = "".join(f", double {self.translate_as(arg, 'double')}" for arg in args)
        call = f"call double {_find_generator_function(name)}(ptr {generator}{rest})"
        return Scalar("double", self.frame.assign(call))

    def _call_density(self, function: Register, x: Register) -> Scalar:
        frame = self.frame
        point, gradient, logp = (frame.allocate_local("double") for _ in range(3))
        frame.scalar.store(x, point)
        frame.scalar.store(frame.scalar.format_double(math.nan), logp)
        status = frame.assign(
            f"call i64 {function}(i64 1, ptr {point}, ptr {gradient}, ptr {logp}, ptr null)"
        )
        frame.check(f"sge i64 {status}, 0")
        return Scalar("double", frame.scalar.load(logp))

    def _translate_stored_vector(self, node: ast.expr) -> ArrayView:
        value = self.translate(node)
        if not isinstance(value, ArrayView) or (value.element, len(value.shape)) != ("double", 1):
            raise TypeError(f"expected a stored vector of doubles, got `{ast.unparse(node)}`")
        return value

    def _call_vector_density(self, function: Register, x: ArrayView, gradient: ArrayView) -> Scalar:
        frame, logp = self.frame, self.frame.allocate_local("double")
        frame.check(f"eq i64 {x.shape[0]}, {gradient.shape[0]}")  # the kernel checks the size of `x`
        arguments = f"i64 {x.shape[0]}, ptr {x.pointer}, ptr {gradient.pointer}, ptr {logp}, ptr null"
        status = frame.assign(f"call i64 {function}({arguments})")
        frame.check(f"sge i64 {status}, 0")
        is_finite, nan = frame.assign(f"icmp eq i64 {status}, 0"), frame.scalar.format_double(math.nan)
        return Scalar(
            "double", frame.assign(f"select i1 {is_finite}, double {frame.scalar.load(logp)}, double {nan}")
        )

    def _call_transform(self, function: Register, x: ArrayView, out: ArrayView) -> Static:
        arguments = f"i64 {x.shape[0]}, i64 {out.shape[0]}, ptr {x.pointer}, ptr {out.pointer}, ptr null"
        self.frame.check(f"sge i64 {self.frame.assign(f'call i64 {function}({arguments})')}, 0")
        return Static(None)
