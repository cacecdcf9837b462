import pytest
import torch
from mmengine.hooks import Hook
from mmengine.model import BaseModel
from mmengine.runner import Runner

from mmfish.engine import FishTrainLoop, Muon, ProgressLR, SafeCheckpointHook
from mmfish.errors import MmfishError


class ConstantModel(BaseModel):
    def __init__(self):
        super().__init__()
        self.value = torch.nn.Parameter(torch.zeros(()))

    def forward(self, targets, mode):
        return {"loss": (self.value - targets).square().mean()}


class ConstantDataset(torch.utils.data.Dataset):
    target = 1.0

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return {"targets": self.target}


class ChangeTargetHook(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if batch_idx == 5:
            with runner.train_loop.pause_loading():
                runner.train_dataloader.dataset.target = 7.0


def build_loader_config(worker_count=0):
    return {
        "dataset": ConstantDataset(),
        "batch_size": 2,
        "sampler": {"type": "InfiniteSampler"},
        "collate_fn": {"type": "default_collate"},
        "num_workers": worker_count,
        "persistent_workers": worker_count > 0,
    }


def build_runner(directory, replicas, worker_count=0, **wrapper_options):
    return Runner(
        ConstantModel(),
        str(directory),
        train_dataloader=build_loader_config(worker_count),
        train_cfg={"type": FishTrainLoop, "max_iters": 60, "replicas": replicas},
        optim_wrapper={"optimizer": {"type": "SGD", "lr": 0.1}, **wrapper_options},
        default_hooks={"checkpoint": None, "logger": None},
        custom_hooks=[ChangeTargetHook()],
        experiment_name=directory.name,
    )


@pytest.mark.parametrize(("replicas", "worker_count"), [(1, 0), (2, 0), (1, 1)])
def test_training_follows_a_change_of_the_dataset(tmp_path, replicas, worker_count):
    runner = build_runner(tmp_path, replicas, worker_count)
    assert runner.train().value.item() == pytest.approx(7, abs=0.2)
    assert runner.iter == 60


def test_replicas_reject_gradient_accumulation(tmp_path):
    with pytest.raises(MmfishError, match="accumulative_counts"):
        build_runner(tmp_path, 2, accumulative_counts=2).train()


def test_checkpoint_with_one_parameter_group_resumes_with_several(tmp_path):
    def build_muon_runner(name, max_iters, **options):
        model = ConstantModel()
        frozen, unused = (torch.nn.Parameter(torch.zeros(()), flag) for flag in (False, True))
        model._parameters = {"frozen": frozen, **model._parameters, "unused": unused}
        return Runner(
            model,
            str(tmp_path),
            train_dataloader=build_loader_config(),
            train_cfg={"type": FishTrainLoop, "max_iters": max_iters},
            optim_wrapper={"optimizer": {"type": Muon, "lr": 0.1}, **options},
            param_scheduler=[{"type": ProgressLR, "warmup": 0, "decay": 0}],
            default_hooks={
                "checkpoint": {"type": "CheckpointHook", "by_epoch": False, "interval": 3},
                "logger": None,
            },
            custom_hooks=[SafeCheckpointHook()],
            experiment_name=f"{tmp_path.name}-{name}",
            resume=True,
        )

    build_muon_runner("first", 3).train()
    runner = build_muon_runner(
        "second", 5, paramwise_cfg={"custom_keys": {"value": {"lr_mult": 0.5}}}
    )
    # Adam moves by about the learning rate in each step.
    assert runner.train().value.item() == pytest.approx(3 * 0.1 + 2 * 0.05, abs=0.01)
    assert runner.iter == 5
