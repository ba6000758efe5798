"""Loop fusion and scheduling: which nodes share a loop, and in what order the loops run."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from mixlang.codegen.graph import nodes as graph
from mixlang.codegen.graph.layout import Shape
from mixlang.codegen.graph.nodes import Node

MAX_FUNCTION_STEPS = 1024
"""Bounds a kernel's stack. A frame holds only register spills, which grow with the steps in one function."""
MAX_FUNCTION_LOOPS = 16
"""Functions compile concurrently, so even a small kernel has several."""


@dataclass(frozen=True)
class ScatterStep:
    """The addition of one argument of a scatter to its buffer."""

    target: Node
    arg_index: int


type Step = Node | ScatterStep


@dataclass(frozen=True, eq=False)
class Loop:
    """Fused steps over one shape. A matrix function is the only step of its loop."""

    shape: Shape
    steps: tuple[Step, ...]


def get_operands(step: Step) -> tuple[Node, ...]:
    """Return the nodes whose values `step` uses."""
    return (step.target.args[step.arg_index],) if isinstance(step, ScatterStep) else step.args


def is_matrix_function(step: Step) -> bool:
    """Return whether `step` is one of `MATRIX_OPS`."""
    return isinstance(step, Node) and step.op in graph.MATRIX_OPS


def _get_dependencies(step: Step) -> dict[Step, bool]:
    """Return the steps that must precede `step`, each with whether it must be in an earlier loop."""
    dependencies: dict[Step, bool] = {}
    for operand in get_operands(step):
        source = operand.args[0] if operand.op == "gather" else operand
        if source.op == "scatter":
            dependencies |= {ScatterStep(source, index): True for index in range(len(source.args))}
        elif source.op not in ("input", "constant"):
            is_barrier = source is not operand or is_matrix_function(source) or is_matrix_function(step)
            dependencies[source] = dependencies.get(source, False) or is_barrier
    return dependencies


def schedule_functions(nodes: Sequence[Node]) -> list[list[Loop]]:
    """Return the loops that compute the sorted `nodes`, in functions of at most `MAX_FUNCTION_STEPS` steps.

    Any other argument must have been computed. A gather is not a step: each loop that uses it reads it again.
    """
    steps: list[Step] = []
    for node in nodes:
        if node.op == "scatter":
            steps += [ScatterStep(node, index) for index in range(len(node.args))]
        elif node.op not in ("input", "constant", "gather"):
            steps.append(node)
    functions: list[list[Loop]] = []
    step_count = MAX_FUNCTION_STEPS
    for loop in _Scheduler(steps).build_loops():
        step_count += len(loop.steps)
        if step_count > MAX_FUNCTION_STEPS or len(functions[-1]) >= MAX_FUNCTION_LOOPS:
            functions.append([])
            step_count = len(loop.steps)
        functions[-1].append(loop)
    return functions


class _Scheduler:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.dependency_counts: dict[Step, int] = {}
        self.dependents: defaultdict[tuple[Step, bool], list[Step]] = defaultdict(list)
        self.ready: defaultdict[tuple[Shape, Step | None], list[Step]] = defaultdict(list)
        members = set(steps)
        for step in steps:
            dependencies = {key: value for key, value in _get_dependencies(step).items() if key in members}
            self.dependency_counts[step] = len(dependencies)
            for dependency, is_barrier in dependencies.items():
                self.dependents[dependency, is_barrier].append(step)
            if not dependencies:
                self._enqueue_step(step)

    def _enqueue_step(self, step: Step) -> None:
        self.ready[get_operands(step)[0].shape, step if is_matrix_function(step) else None].append(step)

    def _release_dependents(self, step: Step, is_barrier: bool) -> None:
        for dependent in self.dependents[step, is_barrier]:
            self.dependency_counts[dependent] -= 1
            if not self.dependency_counts[dependent]:
                self._enqueue_step(dependent)

    def build_loops(self) -> list[Loop]:
        """Return the loops in order. Small loops run first, so that a large one fuses the most steps."""
        loops = []
        while self.ready:
            key = min(self.ready, key=lambda key: math.prod(key[0]))
            for step in self.ready[key]:  # the list grows as steps of the same shape become ready
                self._release_dependents(step, is_barrier=False)
            steps = self.ready.pop(key)
            for step in steps:
                self._release_dependents(step, is_barrier=True)
            batches = batched(_sort_depth_first(steps), MAX_FUNCTION_STEPS, strict=False)
            loops += [Loop(key[0], batch) for batch in batches]
        return loops


def _sort_depth_first(steps: Sequence[Step]) -> list[Step]:
    """Order `steps` so that each value directly precedes its first use, which lowers register pressure."""
    members = set(steps)
    visited: dict[Step, None] = {}
    stack = sorted(steps, key=lambda step: not isinstance(step, ScatterStep))[::-1]
    while stack:
        if unvisited := [arg for arg in get_operands(stack[-1]) if arg in members and arg not in visited]:
            stack.extend(reversed(unvisited))
        else:
            visited[stack.pop()] = None
    return list(visited)
