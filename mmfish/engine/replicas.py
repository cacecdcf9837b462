"""Asynchronous training on a CPU: copies of a model compute gradients in their own threads.

A small network's operations are too short to share between cores, and each one waits for the
slowest core. Replicas share nothing within a step, so they scale with the cores, and a busy core
delays only its own replica. In exchange, a gradient is computed from weights that lack the updates
which the other replicas made meanwhile.
"""

import copy
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import torch
from mmengine.model import BaseModel
from mmengine.optim import OptimWrapper
from torch import Tensor


class _Replica(NamedTuple):
    model: BaseModel
    weights: list[Tensor]
    buffers: list[Tensor]


def _list_tensors(model: BaseModel) -> _Replica:
    weights: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
    return _Replica(model, weights, list(model.buffers()))


class ReplicaPool:
    """A context in which `count` replicas of `model` share torch's threads.

    Each calls `load_batch` from its own thread.
    """

    def __init__(self, model: BaseModel, load_batch: Callable[[], Any], count: int) -> None:
        self._primary, self._load_batch, self._count = _list_tensors(model), load_batch, count
        self._executor = ThreadPoolExecutor(count)
        self._running: dict[Future[tuple[Any, dict[str, Tensor]]], _Replica] = {}

    def __enter__(self) -> "ReplicaPool":
        replicas = [_list_tensors(copy.deepcopy(self._primary.model)) for _ in range(self._count)]
        self._thread_count = torch.get_num_threads()
        torch.set_num_threads(max(self._thread_count // self._count, 1))  # new threads inherit it
        for replica in replicas:
            self._start_replica(replica)
        return self

    def __exit__(self, *exception: object) -> None:
        self._executor.shutdown()
        torch.set_num_threads(self._thread_count)

    @torch.no_grad()
    def apply_next_gradient(self, optimizer: OptimWrapper) -> tuple[Any, dict[str, Tensor]]:
        """Update the model from the first replica to finish, and return its batch and losses."""
        finished = wait(self._running, return_when=FIRST_COMPLETED).done
        oldest = next(future for future in self._running if future in finished)
        replica, result = self._running.pop(oldest), oldest.result()
        for weight, source in zip(self._primary.weights, replica.weights, strict=True):
            weight.grad, source.grad = source.grad, None
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
        torch._foreach_copy_(replica.weights, self._primary.weights)
        if replica.buffers:  # batch statistics, of which each replica keeps its own running mean
            torch._foreach_copy_(self._primary.buffers, replica.buffers)
        self._start_replica(replica)
        return result

    def _start_replica(self, replica: _Replica) -> None:
        self._running[self._executor.submit(self._compute_gradient, replica.model)] = replica

    def _compute_gradient(self, model: BaseModel) -> tuple[Any, dict[str, Tensor]]:
        batch = self._load_batch()
        loss, losses = model.parse_losses(
            model(**model.data_preprocessor(batch, True), mode="loss")
        )
        loss.backward()
        return batch, losses
