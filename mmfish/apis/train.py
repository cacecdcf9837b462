"""Trains a model on labeled images, within a time budget."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from mmfish.checking.training import check_training_splits
from mmfish.errors import MmfishError, validate_positive
from mmfish.extras import prepare_plugin, speed_up_imports
from mmfish.inference.familiarity import SAMPLE_FRAME_COUNT, AppearanceRange
from mmfish.inference.model_directory import ModelDirectory
from mmfish.io.labels.hashing import hash_images
from mmfish.io.labels.validation import read_train_and_val
from mmfish.io.media.frames import read_frames
from mmfish.io.output_guard import guard_directory
from mmfish.training.budget import TimeBudget
from mmfish.training.jobs import claim_training_job, hash_labels_legacy, read_job_model
from mmfish.training.selection import (
    UNPRUNED_MODEL,
    Overrides,
    find_head_source,
    get_config_name,
    select_model,
    validate_overrides,
)
from mmfish.training.validation.base import EvaluationResult

logger = logging.getLogger(__name__)

# The files of an unfinished run, relative to the model directory.
JOB_FILE = "training/job.json"
CHECKPOINT_FILE = "training/last.pth"


def train(
    labels: str | Path,
    out: str | Path,
    *,
    val: str | Path | None = None,
    model: str | None = None,
    minutes: float = 10,
    init: str | Path | None = None,
    images: int | None = None,
    overrides: Overrides | None = None,
    pretrained: bool = True,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    amp: bool = False,
    seed: int = 0,
    examples: str | Path | None = None,
    overwrite: bool = False,
) -> EvaluationResult:
    """Train, export and evaluate a model. Repeating an interrupted call resumes it.

    Args:
        labels: A label file or directory in any supported format.
        out: The model directory to write.
        val: Validation labels. By default, the val split of `labels`, or an automatic split.
        model: A key of `mmfish.training.selection.MODEL_TASKS`. By default the labels decide.
        minutes: The time budget of the whole call.
        init: A model directory to fine-tune.
        images: Train on only this many of the first images.
        overrides: Values that replace those inferred from the labels.
        pretrained: Without `init`, start from ImageNet weights.
        device: "auto" uses an NVIDIA GPU if torch finds one.
        amp: Use mixed precision, on a GPU.
        seed: Of the initialization and the augmentation.
        examples: The directory for the best and worst validation frames. By default OUT-examples.
        overwrite: Replace a finished model, or an unfinished run with other settings.

    Returns:
        The evaluation of the exported model on the validation set.
    """
    budget, out, overrides = TimeBudget(60 * minutes), Path(out), overrides or Overrides()
    validate_positive(minutes=minutes, images=images)
    prepare_plugin("Training")
    with guard_directory(out, inputs=[labels, val], overwrite=overwrite, resume_marker=JOB_FILE):
        init_directory = None if init is None else ModelDirectory.open(Path(init))
        training, validation = read_train_and_val(Path(labels), None if val is None else Path(val))
        training = replace(training, frames=training.frames[:images])
        job_path, checkpoint_path = out / JOB_FILE, out / CHECKPOINT_FILE
        is_resumed = not overwrite and job_path.exists() and checkpoint_path.exists()
        if model is None and is_resumed and read_job_model(job_path) == UNPRUNED_MODEL:
            model = UNPRUNED_MODEL
        model = select_model(model, training, init_directory)
        validate_overrides(overrides, model, training)
        logger.info("model: %s", model)
        val_count = len(validation.frames)
        logger.info("images: %d to train on, %d to validate on", len(training.frames), val_count)
        for problem in check_training_splits(training, validation):
            logger.warning("check: %s", problem)
        training_hashes = {value for value in hash_images(training.frames) if value}
        if init_directory and (init_hashes := init_directory.read_training_hashes()):
            training_hashes |= init_hashes
            seen_count = sum(value in init_hashes for value in hash_images(validation.frames))
            if seen_count:
                logger.warning(
                    "check: %d of the %d validation images trained %s, so the metrics are "
                    "optimistic. Pass other validation labels with val (--val).",
                    *(seen_count, val_count, init_directory.path),
                )

        with speed_up_imports("transformers"):
            from mmfish.training.model_writer import write_examples, write_model
            from mmfish.training.run import TrainingRun

        run = TrainingRun(
            get_config_name(model, training),
            (training, validation),
            overrides.to_dict(),
            init=init_directory,
            pretrained=pretrained,
            device=device,
            amp=amp,
            seed=seed,
        )
        sample = read_frames(training.sample_frames(SAMPLE_FRAME_COUNT).frames)
        appearance = AppearanceRange.from_images(
            pixels for pixels in sample if not isinstance(pixels, MmfishError)
        )
        head_source = find_head_source(training, overrides, model)
        settings = {
            "model": model,
            "overrides": overrides.to_dict(),
            "pretrained": pretrained,
            "init": init_directory and init_directory.checksums,
        }
        if not claim_training_job(
            job_path,
            settings,
            (training, validation),
            output_directory=out,
            legacy_job=[*settings.values(), hash_labels_legacy(training)],
            has_progress=checkpoint_path.exists(),
            overwrite=overwrite,
        ):
            checkpoint_path.unlink(missing_ok=True)
        get_seconds = partial(budget.compute_training_seconds, val_count)
        parts, curves = run.train_model(checkpoint_path, get_seconds)

        if head_source:
            parts.settings["head_source"] = head_source
        parts.settings["appearance"] = appearance

        validation = validation.sample_frames(budget.count_evaluated_frames(val_count))
        if len(validation.frames) < val_count:
            logger.info(
                "scoring %d of the %d validation images, to stay within the time budget",
                *(len(validation.frames), val_count),
            )
        result = write_model(out, parts, training_hashes, validation, curves)
        assert result is not None
        checkpoint_path.unlink(missing_ok=True)
        job_path.unlink()
        with suppress(OSError):  # the directory may hold files that mmfish did not write
            job_path.parent.rmdir()
        write_examples(result, out, examples, overwrite)
        return result
