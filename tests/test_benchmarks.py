"""Checks that the scripts in benchmarks/ still match the package."""

import ast
from importlib import import_module
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"
SCRIPTS = sorted(BENCHMARKS.glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_benchmark_imports_resolve(script, monkeypatch):
    """Execute every import statement, including those inside functions."""
    monkeypatch.syspath_prepend(BENCHMARKS)
    nodes = ast.walk(ast.parse(script.read_text(encoding="utf-8")))
    statements = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    results = [try_import(statement) for statement in statements]
    if all(results):
        assert import_module(script.stem).__file__ == str(script)


def try_import(statement):
    """Return False if `statement` needs a third-party module that is not installed."""
    try:
        exec(ast.unparse(statement), {})
    except ModuleNotFoundError as error:
        if error.name.startswith("mmfish"):
            raise
        return False
    return True
