"""Editors and `mock.create_autospec` read the signatures of the public interface."""

import inspect

import pytest

import mixlang


@pytest.mark.parametrize("name", [name for name in mixlang.__all__ if not name.startswith("Mixlang")])
def test_signatures_do_not_evaluate_deferred_imports(name):
    """Without `from __future__ import annotations`, a name under `TYPE_CHECKING` raises `NameError`."""
    exported = getattr(mixlang, name)
    methods = inspect.getmembers(exported, inspect.isfunction) if inspect.isclass(exported) else []
    for function in [exported, *(method for key, method in methods if not key.startswith("_"))]:
        assert inspect.signature(function).parameters
