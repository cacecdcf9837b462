"""A model with the worker threads that run it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar, cast

from mmfish.inference.backends.graph import Runtime, limit_graph_threads
from mmfish.inference.loading import load_model
from mmfish.inference.model import Model
from mmfish.inference.workers import Workers, count_usable_cores, limit_cores

__all__ = ["ModelPool", "count_usable_cores", "limit_cores"]

ModelType = TypeVar("ModelType", bound=Model)
Item = TypeVar("Item")
Result = TypeVar("Result")


class ModelPool(Workers, Generic[ModelType]):
    """Runs a model on the usable cores.

    Args:
        model: A model directory, or a loaded model.
        runtime: Executes the graphs of a model directory.
    """

    def __init__(self, model: ModelType | str | Path, runtime: Runtime = "auto") -> None:
        super().__init__(count_usable_cores())
        if isinstance(model, str | Path):
            with limit_graph_threads(self.thread_count):
                model = cast(ModelType, load_model(model, runtime))
        self.model = model

    def map(
        self, function: Callable[[ModelType, Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `function(model, item)` in order."""
        return self.run_tasks(partial(function, self.model, item) for item in items)
