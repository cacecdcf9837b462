"""Decides whether `train` or `curve` resumes the progress in its output directory."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from mmfish.io.jobs import claim_job
from mmfish.io.labels.hashing import hash_images, hash_label_set
from mmfish.io.text import read_json
from mmfish.serialization import encode_json
from mmfish.structures import LabelSet

logger = logging.getLogger(__name__)


def claim_training_job(
    job_path: Path,
    settings: dict[str, Any],
    splits: tuple[LabelSet, LabelSet],
    *,
    output_directory: Path,
    legacy_job: object,
    has_progress: bool,
    overwrite: bool,
) -> bool:
    """Record the job, and return whether the progress in `output_directory` belongs to it.

    Corrected labels of the same images start a new run. Other images or `settings` raise an
    error unless `overwrite` is set, since they suggest a mistaken output directory.

    Args:
        job_path: The JSON file that records the job.
        settings: Every option that changes the result.
        splits: The training and validation labels.
        output_directory: Named in messages.
        legacy_job: The same job as mmfish 0.2 recorded it; see `hash_labels_legacy`.
        has_progress: Whether there is a checkpoint or a model to resume from.
        overwrite: Start a new run whatever the recorded job is.
    """
    image_hashes = {value for labels in splits for value in hash_images(labels.frames) if value}
    job = {
        **settings,
        "images": hashlib.sha256(encode_json(sorted(image_hashes))).hexdigest(),
        "labels": [hash_label_set(labels) for labels in splits],
    }
    stored = job_path.read_bytes() if has_progress and job_path.exists() else None
    if stored == encode_json(legacy_job, indent=True):
        claim_job(job_path, job, output_directory, has_progress=False)
        return True
    if stored is not None and _differs_only_in_labels(stored, job):
        logger.warning(
            "The labels changed after the run in %s began, so a new run starts.", output_directory
        )
        overwrite = True
    return claim_job(
        job_path, job, output_directory, overwrite=overwrite, has_progress=has_progress
    )


def read_job_model(job_path: Path) -> object:
    """Return the model name that `train` recorded in `job_path`. mmfish 0.2 wrote a list."""
    match read_json(job_path):
        case {"model": name} | [name, *_]:
            return name
    return None


def _differs_only_in_labels(stored: bytes, job: dict[str, Any]) -> bool:
    try:
        previous = msgspec.json.decode(stored, type=dict[str, Any])
    except msgspec.DecodeError:
        return False
    current = msgspec.json.decode(encode_json(job))
    return previous != current and previous | {"labels": None} == current | {"labels": None}


def hash_labels_legacy(labels: LabelSet) -> str:
    """Return the hash in the job files of mmfish 0.2: file names, and keypoints or boxes."""
    names = encode_json([frame.path.name for frame in labels.frames], indent=True)
    fish = labels.concatenate_fish()
    values = fish.keypoints if len(labels.skeleton) else np.c_[fish.boxes, fish.rotated_boxes]
    return hashlib.sha256(names + values.tobytes()).hexdigest()
