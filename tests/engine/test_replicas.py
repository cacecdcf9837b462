import threading

import pytest
import torch
from mmengine.model import BaseModel
from mmengine.optim import OptimWrapper
from torch import nn

from mmfish.engine.replicas import ReplicaPool
from mmfish.errors import MmfishError


class LinearModel(BaseModel):
    def __init__(self):
        super().__init__()
        self.norm, self.linear = nn.BatchNorm1d(2), nn.Linear(2, 1)

    def forward(self, inputs, mode):
        self.norm(inputs + 5)
        errors = self.linear(inputs)[:, 0] - inputs @ torch.tensor([2.0, -3.0])
        return {"loss": errors.square().mean()}


def train_with_replicas(batch_count, step_count):
    model = LinearModel()
    optimizer = OptimWrapper(torch.optim.SGD(model.parameters(), lr=0.05))
    inputs = list(torch.randn(batch_count, 16, 2, generator=torch.manual_seed(0)))

    def load_batch():
        try:
            return {"inputs": inputs.pop()}
        except IndexError:
            raise MmfishError("No image can be read.") from None

    with ReplicaPool(model, load_batch, 2) as pool:
        return model, [pool.apply_next_gradient(optimizer)[0] for _ in range(step_count)]


def test_replicas_fit_weights_and_batch_statistics():
    model, batches = train_with_replicas(300, 200)
    assert model.linear.weight[0].tolist() == pytest.approx([2, -3], abs=1e-3)
    assert model.norm.running_mean.tolist() == pytest.approx([5, 5], abs=0.3)
    assert len({id(batch) for batch in batches}) == 200


def test_loader_error_is_raised_and_threads_are_restored():
    initial_count, initial_threads = torch.get_num_threads(), set(threading.enumerate())
    torch.set_num_threads(2)
    try:
        with pytest.raises(MmfishError, match="No image"):
            train_with_replicas(5, 10)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(initial_count)
    assert set(threading.enumerate()) <= initial_threads
