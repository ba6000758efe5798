"""Translation of Python functions to an LLVM module."""

import ast
import builtins
import inspect
from collections.abc import Sequence
from itertools import count
from typing import Any

from mixlang.codegen.routines.expressions import ExpressionTranslator
from mixlang.codegen.routines.frame import CONTEXT, Frame
from mixlang.codegen.routines.values import (
    SCALAR_TYPES,
    ArrayView,
    RecordTuple,
    Scalar,
    Static,
    Value,
    list_slots,
    replace_registers,
)


class Module:
    """The functions that a routine calls, each specialized for the types of its arguments."""

    def __init__(self) -> None:
        self._names: dict[tuple[Any, ...], str] = {}
        self._definitions: list[str] = []
        self._declarations: set[str] = set()

    def format_assembly(self) -> str:
        """Return the assembly of all functions."""
        metadata = '!0 = !{!"branch_weights", i32 100000, i32 1}'
        return "\n".join([*sorted(self._declarations), *self._definitions, metadata])

    def emit_call(self, frame: Frame, function: Any, args: Sequence[Value]) -> Value:
        """Emit into `frame` a call of the Python `function` with `args`, and return its result."""
        registers = (f"%a{index}" for index in count())
        parameters = tuple(replace_registers(arg, registers) for arg in args)
        result_type = SCALAR_TYPES.get(function.__annotations__.get("return"), "void")
        if (key := (function, *parameters)) not in self._names:
            callee = _FunctionTranslator(self, function, result_type).translate_body(parameters)
            self._names[key] = f"{function.__name__}.{len(self._names)}"
            self.add_function(f"internal {result_type} @{self._names[key]}", parameters, callee, result_type)
        call = f"call {result_type} @{self._names[key]}({_format_arguments(args)})"
        result: Value = Static(None)
        if result_type == "void":
            frame.emit(call)
        else:
            result = Scalar(result_type, frame.assign(call))
        frame.check(f"eq i64 {frame.load_slot(CONTEXT, 0, 'i64')}, 0")
        return result

    def add_function(self, header: str, parameters: Sequence[Value], frame: Frame, result_type: str) -> None:
        """Define the function `header` of `parameters`. The last block of `frame` must be unterminated."""
        zero = "void" if result_type == "void" else f"{result_type} zeroinitializer"
        frame.start_block(f"ret {zero}", "fail")
        frame.store_slot(CONTEXT, 0, "i64", "1")
        signature = f"define {header}({_format_arguments(parameters)}) nounwind {{"
        self._definitions += [signature, *frame.lines, f"ret {zero}", "}"]
        self._declarations |= frame.declarations


def _format_arguments(args: Sequence[Value]) -> str:
    return ", ".join([f"ptr {CONTEXT}", *(" ".join(slot) for arg in args for slot in list_slots(arg))])


class _FunctionTranslator:
    def __init__(self, module: Module, function: Any, result_type: str) -> None:
        self._function, self._result_type, self._frame = function, result_type, Frame()
        namespace = vars(builtins) | function.__globals__
        self._expressions = ExpressionTranslator(self._frame, namespace, module.emit_call)
        self._loop_ends: list[str] = []

    def translate_body(self, parameters: Sequence[Value]) -> Frame:
        (definition,) = ast.parse(inspect.getsource(self._function)).body
        assert isinstance(definition, ast.FunctionDef)
        frame = self._frame
        scratch = frame.load_slot(CONTEXT, 1, "ptr")
        for argument, value in zip(definition.args.args, parameters, strict=True):
            self._bind_name(argument.arg, value)
        self._translate_block(definition.body[bool(ast.get_docstring(definition)) :])
        frame.start_block("br label %return" if self._result_type == "void" else "br label %fail", "return")
        if frame.uses_scratch:
            frame.store_slot(CONTEXT, 1, "ptr", scratch)
        if self._result_type != "void":
            result = self._expressions.translate_as(ast.Name("return"), self._result_type)
            frame.start_block(f"ret {self._result_type} {result}")
        return frame

    def _bind_name(self, name: str, value: Value) -> None:
        expressions, frame = self._expressions, self._frame
        if isinstance(value, Scalar) and name not in expressions.bindings:
            if name not in expressions.variables:
                expressions.variables[name] = Scalar(value.type, frame.allocate_local(value.type))
            variable = expressions.variables[name]
            frame.store_slot(variable.register, 0, variable.type, frame.convert_scalar(value, variable.type))
        elif name in expressions.bindings or name in expressions.variables:
            raise TypeError(f"`{name}` is assigned twice, which only a scalar may be")
        else:
            expressions.bindings[name] = expressions.materialize(value)

    def _translate_block(self, statements: Sequence[ast.stmt], **bindings: Value) -> None:
        outer_bindings = dict(self._expressions.bindings)
        for name, value in bindings.items():
            self._bind_name(name, value)
        for statement in statements:
            try:
                self._translate_statement(statement)
            except (TypeError, KeyError) as error:
                error.add_note(f"in line {statement.lineno} of the routine `{self._function.__name__}`")
                raise
        self._expressions.bindings = outer_bindings

    def _translate_statement(self, node: ast.stmt) -> None:
        expressions, frame = self._expressions, self._frame
        match node:
            case ast.Expr(value):
                expressions.translate(value)
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                results = [expressions.materialize(expressions.translate(value)) for value in values]
                for target, result in zip(targets, results, strict=True):
                    self._assign(target, result)
            case ast.Assign([target], value):
                self._assign(target, expressions.translate(value))
            case ast.AugAssign(target, operator, value):
                self._update(target, operator, value)
            case ast.If(test, body, orelse):
                if_true, if_false, end = (frame.create_label() for _ in range(3))
                condition = expressions.translate_as(test, "i1")
                frame.start_block(f"br i1 {condition}, label %{if_true}, label %{if_false}", if_true)
                self._translate_block(body)
                frame.start_block(f"br label %{end}", if_false)
                self._translate_block(orelse)
                frame.start_block(f"br label %{end}", end)
            case ast.While(test, body, []):
                with frame.emit_while(lambda: expressions.translate_as(test, "i1")) as end:
                    self._translate_loop_body(body, end)
            case ast.For(ast.Name(name), iterable, body, []):
                self._translate_for(name, iterable, body)
            case ast.Break():
                frame.start_block(f"br label %{self._loop_ends[-1]}")
            case ast.Return(value):
                if value:
                    register = expressions.translate_as(value, self._result_type)
                    self._bind_name("return", Scalar(self._result_type, register))
                frame.start_block("br label %return")
            case _:
                raise TypeError(f"unsupported statement `{ast.unparse(node)}`")

    def _translate_loop_body(self, body: Sequence[ast.stmt], end: str, /, **bindings: Value) -> None:
        self._loop_ends.append(end)
        self._translate_block(body, **bindings)
        self._loop_ends.pop()

    def _translate_for(self, name: str, iterable: ast.expr, body: Sequence[ast.stmt]) -> None:
        expressions = self._expressions
        match iterable:
            case ast.Call(ast.Name("range"), args, []):
                limits = [expressions.translate_as(arg, "i64") for arg in args[:2]]
                start, stop = ["0", *limits][-2:]
                step = ast.literal_eval(args[2]) if args[2:] else 1
                with self._frame.emit_range(start, stop, step) as (index, end):
                    self._translate_loop_body(body, end, **{name: Scalar("i64", index)})
            case _ if isinstance(records := expressions.translate(iterable), RecordTuple):
                with self._frame.emit_range("0", records.length, 1) as (index, end):
                    self._translate_loop_body(body, end, **{name: expressions.get_record(records, index)})
            case _:
                raise TypeError(f"unsupported loop over `{ast.unparse(iterable)}`")

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self._bind_name(target.id, value)
        elif isinstance(target, ast.Subscript):
            self._store(self._expressions.translate_location(target), value)
        else:
            raise TypeError(f"unsupported assignment to `{ast.unparse(target)}`")

    def _update(self, target: ast.expr, operator: ast.operator, operand: ast.expr) -> None:
        expressions = self._expressions
        is_subscript = isinstance(target, ast.Subscript)
        old = location = (
            expressions.translate_location(target)
            if isinstance(target, ast.Subscript)
            else expressions.translate(target)
        )
        if isinstance(location, ArrayView) and not location.shape:
            old = self._frame.load_element(location)
        new = expressions.apply_operator(operator, old, expressions.translate(operand))
        if is_subscript or isinstance(location, ArrayView):
            self._store(location, new)
        else:
            self._assign(target, new)

    def _store(self, location: Value, value: Value) -> None:
        if not isinstance(location, ArrayView) or location.element != "double":
            raise TypeError(f"expected an array of doubles as the target, got {location}")
        if location.shape:
            self._frame.store_vector(location, value)
        else:
            self._frame.scalar.store(self._frame.convert_scalar(value, "double"), location.pointer)
