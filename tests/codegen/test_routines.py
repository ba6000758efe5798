"""Compiled routines give the interpreter's results, and check every access."""

from dataclasses import dataclass

import numpy as np
import pytest

from mixlang.codegen.routines import Indices, Matrix, Vector, compile_routine


@dataclass
class Part:
    scale: float
    values: Vector


@dataclass
class Work:
    parts: tuple[Part, ...]
    matrix: Matrix
    indices: Indices
    rng: np.random.Generator
    out: Vector


def create_work(length=11, index=3):
    rng = np.random.default_rng(length)
    parts = tuple(Part(scale, rng.normal(size=length)) for scale in (0.5, -2.0))
    indices = np.full(length, index, np.int32)
    indices[::2] = 0
    return Work(parts, rng.uniform(1, 2, (4, length)), indices, rng, np.zeros(6))


def sum_part(part: Part, limit: int) -> float:
    total = 0.0
    for index in range(len(part.values) - 1, -1, -1):
        if index < limit and not part.values[index] > 0:
            break
        total += part.scale * abs(part.values[index])
    return total


def exercise_subset(work: Work, count: int) -> None:
    scratch = np.zeros((2, len(work.indices)))
    for part in work.parts:
        scratch[0] += part.scale * np.log(work.matrix[1]) - part.values / 3
        work.out[0] += sum_part(Part(part.scale, np.exp(-part.values)), count) + sum_part(part, count)
    work.out[1] = work.matrix.ravel()[work.indices] @ np.sqrt(work.matrix[2])
    work.out[2], work.out[3] = np.sum(scratch.ravel()), work.rng.standard_gamma(count + 0.5)
    while work.out[4] < count or work.rng.random() < 0.5:
        work.out[4] += np.cos(work.rng.standard_normal()) + 1
    work.matrix[3, 1:] *= work.matrix[0, : len(work.indices) - 1]


@pytest.mark.parametrize("length", [1, 3, 4, 8, 13, 37])
def test_machine_code_equals_the_interpreter(length):
    compiled, interpreted = create_work(length), create_work(length)
    compile_routine(exercise_subset).bind(compiled, 1000)(2)
    exercise_subset(interpreted, 2)
    np.testing.assert_allclose(compiled.out, interpreted.out, rtol=1e-12)
    np.testing.assert_allclose(compiled.matrix, interpreted.matrix, rtol=1e-12)


def access_element(work: Work, index: int) -> None:
    work.out[index] = 1.0


def access_slice(work: Work, stop: int) -> None:
    work.out[2:stop] = 1.0


def access_record(work: Work, index: int) -> None:
    work.out[0] = sum_part(work.parts[index], 0)


def add_vectors(work: Work, length: int) -> None:
    work.out[:] += work.matrix[0, :length]


def allocate_vector(work: Work, length: int) -> None:
    work.out[0] = np.sum(np.zeros(length))


@pytest.mark.parametrize(
    ("function", "valid", "invalid"),
    [
        (access_element, 5, [6, -1]),
        (access_slice, 6, [7, 1, -1]),
        (access_record, 1, [2, -1]),
        (add_vectors, 6, [5, 7]),
        (allocate_vector, 100, [101, -1, 2**61]),
    ],
)
def test_access_past_an_end_raises(function, valid, invalid):
    call = compile_routine(function).bind(create_work(), 100)
    for argument in invalid:
        with pytest.raises(IndexError):
            call(argument)
    call(valid)


@pytest.mark.parametrize("index", [44, -1])
def test_gather_past_an_end_raises(index):
    with pytest.raises(IndexError):
        compile_routine(exercise_subset).bind(create_work(index=index), 1000)(2)


@pytest.mark.parametrize("out", [np.zeros(12)[::2], np.zeros(6, np.float32), np.zeros((6, 1))])
def test_array_of_another_layout_is_rejected(out):
    work = create_work()
    work.out = out
    with pytest.raises(TypeError, match="C-contiguous"):
        compile_routine(access_element).bind(work, 0)


def use_power(work: Work, exponent: int) -> None:
    work.out[0] = work.out[1] ** exponent


def test_unsupported_syntax_is_rejected():
    with pytest.raises(TypeError, match="unsupported operator Pow"):
        compile_routine(use_power)
