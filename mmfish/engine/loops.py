"""Loops that pass the labels to the datasets and fit the model's layers to them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Lock
from typing import Any

import torch
from mmengine import dist
from mmengine.dataset import InfiniteSampler
from mmengine.device import get_device
from mmengine.model import is_model_wrapper
from mmengine.registry import DATASETS
from mmengine.runner import IterBasedTrainLoop, Runner, TestLoop, ValLoop
from torch import nn

from mmfish.compat.openmp import disable_dynamic_threads
from mmfish.datasets.pose_dataset import ConvertPoseSample, compute_pose_dataset_stats
from mmfish.engine.allocator import disable_malloc_trim
from mmfish.engine.data_keys import inject_labels, is_fish_dataset
from mmfish.engine.depthwise import accelerate_depthwise_layers
from mmfish.engine.replicas import ReplicaPool
from mmfish.errors import MmfishError
from mmfish.models.adaptive import AdaptiveModule
from mmfish.models.pose_estimators import AnchorFish
from mmfish.registry import LOOPS
from mmfish.shape.keypoint_stats import KeypointDatasetStats


def unwrap_model(runner: Runner) -> Any:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def _broadcast_prior(prior: Any) -> Any:
    """Return rank 0's `prior`. Two fits can differ by rounding, and so in their serialized size."""
    priors = [prior]
    dist.broadcast_object_list(priors)
    return priors[0]


def _adapt_pose_dataset(dataset: Any, model: nn.Module) -> tuple[Any, KeypointDatasetStats]:
    """Return an MMPose `dataset` whose samples `model` can train on, and its statistics."""
    if isinstance(dataset, dict):
        dataset = DATASETS.build(dataset)
    prior = _broadcast_prior(compute_pose_dataset_stats(dataset))
    if isinstance(model, AnchorFish):
        dataset.pipeline.transforms.append(ConvertPoseSample(prior, model.settings.patch_size))
    elif isinstance(model, AdaptiveModule):
        raise MmfishError(f"{type(model).__name__} needs one of mmfish's datasets.")
    return dataset, prior


@LOOPS.register_module()
class FishTrainLoop(IterBasedTrainLoop):
    """Fits the model or its head to the dataset's statistics, then trains by steps or time.

    The dataset is one of mmfish or of MMPose. The message hub's "progress" goes from 0 to 1, for
    `ProgressLR`.

    Args:
        max_iters: The number of steps.
        val_interval: The number of steps between validations.
        seconds: A time budget that replaces `max_iters`. It includes the time before a resume.
        replicas: On a CPU, the number of model copies that train asynchronously; see
            `ReplicaPool`. With more than one, a seed no longer determines the result.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: Any,
        max_iters: int,
        val_interval: int = 1000,
        seconds: float | None = None,
        replicas: int = 1,
    ) -> None:
        if replicas > 1 and (get_device() != "cpu" or runner.distributed):
            raise MmfishError(f"train_cfg.replicas={replicas} needs a single process on a CPU.")
        model, dataloader = unwrap_model(runner), inject_labels(runner, dataloader)
        adaptive = next(
            (part for part in model.modules() if isinstance(part, AdaptiveModule)), None
        )
        prior = None
        if adaptive and isinstance(dataloader, dict) and not is_fish_dataset(dataloader["dataset"]):
            dataset, prior = _adapt_pose_dataset(dataloader["dataset"], model)
            dataloader = {**dataloader, "dataset": dataset}
        disable_dynamic_threads()
        super().__init__(runner, dataloader, max_iters, 1, val_interval)
        self.seconds, self.replicas = seconds, replicas
        self._batches, self._loader_lock = self._iter_batches(), Lock()
        if isinstance(sampler := self.dataloader.sampler, InfiniteSampler):
            # Discarding a loader's iterator would close the generator, but cannot close a map.
            sampler.indices = map(int, sampler.indices)
        disable_malloc_trim()
        if adaptive:
            adaptive.adapt(prior or _broadcast_prior(self.dataloader.dataset.prior))
            # DDP synchronizes only the parameters that exist when it wraps the model.
            runner.model = runner.wrap_model(runner.cfg.get("model_wrapper_cfg"), model)

    def run(self) -> nn.Module:
        runner = self.runner
        accelerate_depthwise_layers(runner.model)
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        runner.model.train()
        if self.replicas > 1:
            if runner.optim_wrapper._accumulative_counts > 1:
                raise MmfishError("train_cfg.replicas cannot be used with accumulative_counts.")
            with ReplicaPool(runner.model, self._load_batch, self.replicas) as pool:
                self._run_steps(partial(self._run_replica_iter, pool))
        else:
            self._run_steps(lambda: self.run_iter(self._load_batch()))
        runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        return runner.model

    def _run_steps(self, run_step: Callable[[], None]) -> None:
        runner, hub = self.runner, self.runner.message_hub
        initial_progress = hub.get_info("progress", 0.0)
        if self.seconds is not None:
            self._max_iters = self._iter + (1 if initial_progress < 1 else 0)
        start, first_iter = time.monotonic(), self._iter
        while self._iter < self._max_iters and not self.stop_training:
            progress = (self._iter + 1) / self._max_iters
            if self.seconds is not None:
                progress = self._broadcast_progress(
                    initial_progress + (time.monotonic() - start) / self.seconds
                )
                self._update_max_iters(
                    progress, (progress - initial_progress) / (self._iter - first_iter + 1)
                )
            hub.update_info("progress", progress)
            run_step()
            should_validate = self._iter % self.val_interval == 0 or self._iter == self._max_iters
            if should_validate and runner.val_loop is not None:
                runner.val_loop.run()
                runner.model.train()

    def _run_replica_iter(self, pool: ReplicaPool) -> None:
        self.runner.call_hook("before_train_iter", batch_idx=self._iter, data_batch=None)
        batch, losses = pool.apply_next_gradient(self.runner.optim_wrapper)
        self.runner.call_hook(
            "after_train_iter", batch_idx=self._iter, data_batch=batch, outputs=losses
        )
        self._iter += 1

    @contextmanager
    def pause_loading(self) -> Iterator[None]:
        """A context in which a hook may change the dataset. Loader workers restart after it."""
        with self._loader_lock:
            yield
            self._batches = self._iter_batches()
            self.dataloader._iterator = None  # the persistent workers, if any

    def _load_batch(self) -> Any:
        with self._loader_lock:
            return next(self._batches)

    def _iter_batches(self) -> Iterator[Any]:
        # Samples are drawn at random, so a resumed run has nothing to skip.
        while True:
            yield from self.dataloader

    @staticmethod
    def _broadcast_progress(progress: float) -> float:
        shared = torch.tensor(progress, dtype=torch.float64)
        dist.broadcast(shared)
        return min(float(shared), 1.0)

    def _update_max_iters(self, progress: float, progress_per_step: float) -> None:
        """Estimate `max_iters`, from which hooks get the last step and the remaining time."""
        remaining_steps = (
            0 if progress >= 1 else max(1, int((1 - progress) / max(progress_per_step, 1e-6)))
        )
        self._max_iters = self._iter + 1 + remaining_steps


@LOOPS.register_module()
class FishValLoop(ValLoop):
    """A `ValLoop` on the config's labels, with rank 0's batch statistics."""

    def __init__(self, runner: Runner, dataloader: Any, evaluator: Any, fp16: bool = False) -> None:
        super().__init__(runner, inject_labels(runner, dataloader), evaluator, fp16)

    def run(self) -> dict[str, float]:
        # Each rank has batch statistics of its own, and a checkpoint holds the first rank's.
        for buffer in unwrap_model(self.runner).buffers():
            if buffer.is_floating_point():
                dist.broadcast(buffer)
        return super().run()


@LOOPS.register_module()
class FishTestLoop(TestLoop):
    """A `TestLoop` on the config's labels, in the model's keypoint and species order."""

    def __init__(self, runner: Runner, dataloader: Any, evaluator: Any, fp16: bool = False) -> None:
        super().__init__(runner, inject_labels(runner, dataloader), evaluator, fp16)

    def run(self) -> dict[str, float]:
        model, dataset = unwrap_model(self.runner), self.dataloader.dataset
        if isinstance(model, AdaptiveModule) and is_fish_dataset(dataset):
            dataset.labels = model.prior.align_labels(dataset.labels)
        return super().run()
