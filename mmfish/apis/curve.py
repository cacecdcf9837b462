"""A learning curve: accuracy against the number of labeled images."""

from __future__ import annotations

import csv
import io
import logging
import math
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from mmfish.apis.train import train
from mmfish.errors import MmfishError
from mmfish.inference.model_directory import MANIFEST_FILE, METRICS_FILE, ModelDirectory
from mmfish.io.labels.validation import read_train_and_val
from mmfish.io.output_guard import guard_directory, guard_files
from mmfish.training.jobs import claim_training_job, hash_labels_legacy
from mmfish.training.selection import MODEL_TASKS, validate_model_name

logger = logging.getLogger(__name__)

DEFAULT_SIZES = tuple(range(10, 100, 10))
DEFAULT_MODEL = "default"  # in tables and directory names, the model that the labels select
JOB_FILE, TABLE_FILE, PLOT_FILE = "curve.json", "curve.csv", "curve.png"


def curve(
    labels: str | Path,
    out: str | Path,
    *,
    val: str | Path | None = None,
    models: str | Sequence[str] = (),
    sizes: Sequence[int] = DEFAULT_SIZES,
    minutes: float = 10,
    seed: int = 0,
    overwrite: bool = False,
) -> list[dict[str, Any]]:
    """Train each model on the first images of each size. Finished models are not trained again.

    Args:
        labels: A label file or directory in any supported format.
        out: The directory for the models, curve.csv and curve.png.
        val: Validation labels. By default, the val split of `labels`, or an automatic split.
        models: One model name or several. By default the labels decide.
        sizes: Image counts, limited to the size of the training set.
        minutes: The time budget of each model at each size.
        seed: Of every run.
        overwrite: Start a new curve if `out` holds one with other images or settings.

    Returns:
        One row for each model and size, with "model", "images" and the metrics.
    """
    from mmfish.visualization.plots import plot_learning_curve

    out, models = Path(out), [models] if isinstance(models, str) else models
    for name in models:
        validate_model_name(name)
    if not sizes or min(sizes) < 1 or not 0 < minutes < math.inf:
        raise MmfishError("sizes (--images) and minutes (--minutes) must be finite and above 0.")
    with guard_directory(out, inputs=[labels, val], overwrite=overwrite, resume_marker=JOB_FILE):
        splits = read_train_and_val(Path(labels), None if val is None else Path(val))
        settings: dict[str, Any] = {"minutes": minutes, "seed": seed}
        legacy_hashes = dict(zip(("labels", "val"), map(hash_labels_legacy, splits), strict=True))
        if not claim_training_job(
            out / JOB_FILE,
            settings,
            splits,
            output_directory=out,
            legacy_job=legacy_hashes | settings,
            has_progress=bool(_list_results(out)),
            overwrite=overwrite,
        ):
            _archive_results(out)

        rows: list[dict[str, Any]] = []
        model_names: list[str | None] = [*models] or [None]
        with guard_files([out / TABLE_FILE, out / PLOT_FILE], overwrite=overwrite) as guard:
            for size in sorted({min(size, len(splits[0].frames)) for size in sizes}):
                for model in model_names:
                    directory = out / f"{model or DEFAULT_MODEL}-{size}"
                    if not (directory / MANIFEST_FILE).exists():
                        logger.info("Training %s", directory.name)
                        train(labels, directory, val=val, model=model, images=size, **settings)
                    metrics = msgspec.json.decode(
                        ModelDirectory.open(directory).read_file(METRICS_FILE)
                    )
                    rows.append({"model": model or DEFAULT_MODEL, "images": size, **metrics})
                    guard.write_bytes(out / TABLE_FILE, _format_table(rows))
                    with guard.replace_file(out / PLOT_FILE) as temporary_path:
                        plot_learning_curve(rows, temporary_path)
        return rows


def _list_results(directory: Path) -> list[Path]:
    patterns = [f"{name}-[1-9]*" for name in (DEFAULT_MODEL, *MODEL_TASKS)]
    return [
        path for pattern in (*patterns, TABLE_FILE, PLOT_FILE) for path in directory.glob(pattern)
    ]


def _archive_results(directory: Path) -> None:
    """Move the results of another job into a new subdirectory, where they are not reused."""
    if paths := _list_results(directory):
        candidates = (directory / f"previous-{number}" for number in count(1))
        archive = next(path for path in candidates if not path.exists())
        archive.mkdir()
        for path in paths:
            path.rename(archive / path.name)
        logger.info("The previous curve is now in %s.", archive)


def _format_table(rows: list[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
