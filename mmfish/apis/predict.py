"""Finds the fish in images and videos with a model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from mmfish.errors import MmfishError, validate_positive
from mmfish.inference.backends.graph import Runtime
from mmfish.inference.batch import predict_frames
from mmfish.inference.model import Model
from mmfish.inference.pool import ModelPool
from mmfish.inference.video_batch import is_video_batch, run_video_batch
from mmfish.io.files import escape_invalid_utf8, to_path_list
from mmfish.io.frame_source import FrameSource
from mmfish.io.results.combined import assign_video_columns
from mmfish.io.results.frame_journal import JournalEntry, JournalItem
from mmfish.io.results.frame_outputs import FrameOutputs
from mmfish.io.results.metadata import ResultMetadata, get_length_kind, is_modified
from mmfish.io.results.predictions import (
    build_entry_rows,
    check_prediction_suffix,
    convert_to_dataframe,
    create_prediction_encoder,
    read_prediction_rows,
)
from mmfish.io.results.writer import Row
from mmfish.progress import show_progress
from mmfish.structures import Problem
from mmfish.visualization.draw import draw_fish, format_drawing_name

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class PredictionResult:
    """The outcome of `predict`. Its rows are in memory only if no file was written."""

    metadata: ResultMetadata = field(repr=False)
    path: Path | None
    images: int = 0  # the number of processed images and video frames
    fish: int = 0
    _rows: list[Row] = field(default_factory=list, repr=False)

    @property
    def problems(self) -> list[str]:
        """A message for each input that could not be read."""
        return self.metadata.problems

    def to_dataframe(self) -> pd.DataFrame:
        """Return a row for each fish, with the columns of the CSV file."""
        if self.path and is_modified(self.path, self.metadata):
            raise MmfishError(f"{self.path} was modified after this call of predict wrote it.")
        rows = read_prediction_rows(self.path, self.metadata) if self.path else self._rows
        table = convert_to_dataframe(rows, self.metadata.skeleton)
        return assign_video_columns(table, self.metadata)


def predict(
    model: str | Path | Model,
    inputs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    min_score: float | None = None,
    fish_size: float | None = None,
    draw: str | Path | None = None,
    runtime: Runtime = "auto",
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> PredictionResult:
    """Find the fish in each frame of `inputs`. Repeating an interrupted call resumes its `out`.

    Args:
        model: A model directory, or a loaded model.
        inputs: Images, videos, directories or label files. Several videos, or a directory that
            holds any, also give a result for each video, and the columns `site` and `video`.
        out: A .csv table or a .json list of COCO results. None writes no file.
        min_score: Replaces the threshold that training calibrated.
        fish_size: The typical fish length in pixels, if it differs from that in training.
        draw: A directory for a drawing of each frame.
        runtime: The inference backend, if `model` is a path.
        overwrite: Replace outputs that were modified or that mmfish did not write, and discard an
            unfinished run with other inputs or settings.
        workers: The number of local processes for many videos. By default one per core.
        scheduler: The address or the scheduler file of a Dask cluster to use instead.

    Returns:
        The result. An unreadable input is listed in its `problems`, and does not stop the run.
    """
    arguments = dict(locals())
    if min_score is not None and not 0 <= min_score <= 1:
        raise MmfishError(f"min_score (--min-score) must be from 0 to 1, not {min_score}.")
    validate_positive(fish_size=fish_size)
    input_paths = to_path_list(inputs)
    outputs = FrameOutputs("predict", input_paths, out, draw, overwrite)
    path = outputs.path and outputs.path.absolute()
    if outputs.path:
        check_prediction_suffix(outputs.path)
    if (scheduler or outputs.allows_video_batch) and is_video_batch(input_paths, scheduler):
        metadata = run_video_batch(predict, arguments | {"inputs": input_paths}, "inputs").metadata
        fish_count = sum(image.fish for image in metadata.images)
        return PredictionResult(metadata, path, metadata.frames, fish_count)
    source = FrameSource(input_paths)
    protected = [*source.files, model.directory.path if isinstance(model, Model) else model]

    with outputs.guard_outputs(protected), show_progress("Predicting") as report_progress:
        models: ModelPool[Model] = ModelPool(model, runtime)
        metadata = _create_metadata(models.model, input_paths, min_score)

        def process_frames(last_entry: JournalEntry | None) -> Iterator[JournalItem]:
            models.model.prepare_job(source, fish_size)
            frames = source.iter_frames(last_entry.cursor if last_entry else None)
            for item in predict_frames(models, frames, metadata.min_score, fish_size):
                if isinstance(item, Problem):
                    yield item
                    continue
                frame, fish = item
                if outputs.draw_directory:
                    outputs.write_drawing(
                        format_drawing_name(metadata.frames + 1, frame.path, frame.video_index),
                        draw_fish(frame.pixels, fish, metadata.skeleton, species=metadata.species),
                    )
                yield JournalEntry.from_frame(frame, fish)

        job = {
            "model": models.model.directory.checksums,
            "inputs": source.compute_signature(),
            "min_score": metadata.min_score,
            "fish_size": fish_size,
        }
        encoder = create_prediction_encoder(path, metadata) if path else None
        result = PredictionResult(metadata, path)
        for entry in outputs.iter_entries(metadata, job, process_frames, encoder):
            result.images += 1
            result.fish += len(entry.fish)
            if not path:
                result._rows += build_entry_rows(entry, metadata)
            report_progress(None, f"{result.images} images, {result.fish} fish")
    return result


def _create_metadata(model: Model, inputs: list[Path], min_score: float | None) -> ResultMetadata:
    return ResultMetadata(
        command="predict",
        inputs=[escape_invalid_utf8(path) for path in inputs],
        skeleton=model.skeleton,
        species=list(model.species),
        category_ids=list(model.category_ids),
        length_kind=get_length_kind(model.skeleton),
        min_score=model.min_score if min_score is None else min_score,
    )
