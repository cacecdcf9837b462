"""Trains on the reviewed frames in a subprocess, and prefills the other frames with the model."""

from __future__ import annotations

import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mmfish.annotation.state import ReviewState
from mmfish.errors import MmfishError
from mmfish.inference.model import Model
from mmfish.inference.model_directory import MANIFEST_FILE
from mmfish.io.labels.decisions import FishRecords, encode_fish
from mmfish.io.labels.extents import compute_upright_boxes
from mmfish.io.labels.review_names import has_geometry
from mmfish.io.media.frames import read_frame
from mmfish.serialization import encode_json
from mmfish.structures import Fish, Frame, LabelSet, Skeleton

# Hidden, so that no command takes them for labels or images.
_RUNS_DIRECTORY, _TRAINING_FILE = ".assistant", ".training.json"
_NAMES_FILE, _LOG_FILE, _MODEL_DIRECTORY = "names.json", "train.log", "model"

# Returns the (P, 2) outline of the object at an (x, y) position of (H, W, 3) RGB pixels.
PointOutliner = Callable[[np.ndarray, Sequence[float]], np.ndarray]


class _StoredNames(msgspec.Struct):
    """The stored name for each name that a model was trained with."""

    landmarks: dict[str, str]
    species: dict[str, str]


@dataclass
class _TrainedModel:
    directory: Path  # of its run, which is named by its start time
    model: Model
    names: LabelSet  # the stored names of its keypoints and species


@dataclass
class Assistant:
    """`get_train_command` and `outline_at` raise an MmfishError if their extra is missing."""

    state: ReviewState
    get_train_command: Callable[[], list[str]]  # `mmfish train`, without labels and --out
    outline_at: PointOutliner
    minutes: float
    _trained: _TrainedModel | None = None
    _run: tuple[Path, subprocess.Popen[bytes], float] | None = None  # with its start time
    _problem: str | None = None
    _prefills: dict[str, tuple[str, FishRecords]] = field(default_factory=dict)  # with their run

    def __post_init__(self) -> None:
        pattern = f"{_RUNS_DIRECTORY}/*/{_MODEL_DIRECTORY}/{MANIFEST_FILE}"
        if manifests := sorted(self.state.directory.glob(pattern)):
            self._load_model(manifests[-1].parents[1])

    def start_training(self) -> None:
        """Train on all reviewed frames, starting from the previous model if its names match."""
        state, names = self.state, self.state.displayed_names
        if self._run:
            raise MmfishError("Training is already running.")
        command = self.get_train_command()
        state.flush_coco_export()
        if not state.coco_export.path.exists():
            raise MmfishError("Accept at least one frame first.")
        labels = shutil.copyfile(state.coco_export.path, state.directory / _TRAINING_FILE)
        directory = state.directory / _RUNS_DIRECTORY / str(time.time_ns() // 10**6)
        directory.mkdir(parents=True)
        stored_names = _StoredNames(
            dict(zip(names.skeleton.names, state.label_names.skeleton.names, strict=True)),
            dict(zip(names.categories, state.label_names.categories, strict=True)),
        )
        (directory / _NAMES_FILE).write_bytes(encode_json(stored_names))
        # There may be only one frame, so none is held out.
        command += [f"--val={labels}", f"--out={directory / _MODEL_DIRECTORY}"]
        command.append(f"--minutes={self.minutes}")
        for end, index in (("head", names.skeleton.head), ("tail", names.skeleton.tail)):
            command += [] if index is None else [f"--{end}={names.skeleton.names[index]}"]
        model = self._trained and self._trained.model
        if model and (model.skeleton.names, model.species) == (
            names.skeleton.names,
            names.categories,
        ):
            command.append(f"--init={model.directory.path}")
        with (directory / _LOG_FILE).open("wb") as log:
            process = subprocess.Popen(
                [*command, "--", str(labels)], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._run, self._problem = (directory, process, time.monotonic()), None

    def close(self) -> None:
        """Stop training, if it is running. The assistant remains usable."""
        if self._run:
            directory, process, _ = self._run
            process.kill()
            process.wait()
            shutil.rmtree(directory, ignore_errors=True)
            self._run = None

    def poll_status(self, displayed_key: str) -> dict[str, Any]:
        """Load the model of a finished run. The frame `displayed_key` keeps its prefill."""
        if self._run and self._run[1].poll() is not None:
            directory, previous, self._run = self._run[0], self._trained, None
            self._load_model(directory)
            if self._trained is not previous:
                self._prefills = {k: v for k, v in self._prefills.items() if k == displayed_key}
                if previous:
                    shutil.rmtree(previous.directory, ignore_errors=True)
        elapsed_seconds = self._run and time.monotonic() - self._run[2]
        return {
            "progress": elapsed_seconds and min(elapsed_seconds / (60 * self.minutes), 0.99),
            "problem": self._problem,
        }

    def predict_records(
        self, key: str, frame: Frame, pixels: np.ndarray | None = None
    ) -> tuple[str, FishRecords] | None:
        """Return the name of the model's run and its fish, or None if there is no model."""
        if (trained := self._trained) is None:
            return None
        if key not in self._prefills:
            fish = trained.model.predict_fish(read_frame(frame) if pixels is None else pixels)
            records = encode_fish(self._select_extents(fish), trained.names)
            self._prefills.setdefault(key, (trained.directory.name, records))
        return self._prefills.get(key)

    def _select_extents(self, fish: Fish) -> Fish:
        """Keep only the kinds of extent that the label set has."""
        fields = self.state.extent_fields
        fish = replace(
            fish,
            boxes=np.where("boxes" in fields, compute_upright_boxes(fish), np.nan),
            rotated_boxes=np.where("rotated_boxes" in fields, fish.rotated_boxes, np.nan),
        )
        return fish[has_geometry(fish)]

    def _load_model(self, directory: Path) -> None:
        from mmfish.inference.loading import load_model

        try:
            model = load_model(directory / _MODEL_DIRECTORY)
        except MmfishError as error:
            lines = (directory / _LOG_FILE).read_text("utf-8", "replace").strip().splitlines()
            cause = lines[-1] if lines else error
            self._problem = f"Training failed: {cause} (The log is {directory / _LOG_FILE}.)"
            return
        stored = msgspec.json.decode((directory / _NAMES_FILE).read_bytes(), type=_StoredNames)
        skeleton = Skeleton(tuple(stored.landmarks[name] for name in model.skeleton.names))
        # A model that does not tell species apart has one generic name.
        first_species = next(iter(stored.species.values()))
        species = tuple(stored.species.get(name, first_species) for name in model.species)
        self._trained = _TrainedModel(directory, model, LabelSet(directory, skeleton, [], species))
