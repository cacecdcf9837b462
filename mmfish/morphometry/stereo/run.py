"""`measure` for a stereo pair: validates the options, and writes the result and its exports."""

from __future__ import annotations

import logging
import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.files import escape_invalid_utf8, to_path_list
from mmfish.io.named_columns import normalize_name
from mmfish.io.output_guard import OutputGuard
from mmfish.io.results.frame_journal import JournalEntry, JournalItem
from mmfish.io.results.frame_outputs import FrameOutputs
from mmfish.io.results.metadata import ResultMetadata, write_metadata
from mmfish.io.results.writer import (
    CsvEncoder,
    collect_metadata,
    encode_csv,
    round_cell,
    write_results,
)
from mmfish.morphometry.calibration.rig import StereoRig
from mmfish.morphometry.camera import Camera
from mmfish.morphometry.camera_files import read_rig
from mmfish.morphometry.drawing import draw_stereo_rows
from mmfish.morphometry.stereo.exports import EXPORT_SUFFIXES, encode_export, get_export_path
from mmfish.morphometry.stereo.pipeline import StereoPipeline
from mmfish.morphometry.stereo.result import StereoResult
from mmfish.morphometry.stereo.table import StereoTable
from mmfish.morphometry.stereo.views import Detector, View
from mmfish.progress import show_progress
from mmfish.visualization.draw import format_drawing_name

if TYPE_CHECKING:
    from mmfish.inference.backends.graph import Runtime
    from mmfish.inference.model import Model

logger = logging.getLogger(__name__)


def reject_options(**options: object) -> None:
    """Raise MmfishError if one of these options for a single camera is set."""
    for name, value in options.items():
        if value is not None and value is not False:
            option = name.replace("_", "-")
            raise MmfishError(f"{name} (--{option}) does not apply to a stereo pair.")


def measure_stereo(
    left: Sequence[Path],
    right: str | Path | Sequence[str | Path] | None,
    out: Path | None = None,
    *,
    camera: str | Path | StereoRig | Camera | None = None,
    camera_unit: str | None = None,
    side_by_side: bool = False,
    rectified: bool = False,
    time_offset: float | None = None,
    export: str | Sequence[str] = (),
    model: Model | str | Path | None = None,
    weights: str | Path | None = None,
    species: str | None = None,
    length_kind: str | None = None,
    min_score: float | None = None,
    fish_size: float | None = None,
    draw: Path | None = None,
    runtime: Runtime = "auto",
    overwrite: bool = False,
) -> StereoResult:
    """Measure fish in 3D. The parameters are those of `mmfish.measure`."""
    rig = _load_rig(camera, camera_unit, rectified)
    export_paths = _list_export_paths(out, [export] if isinstance(export, str) else export)
    detector = None if model is None else _load_detector(model, min_score, fish_size, runtime)
    paths = _list_view_paths(left, right, side_by_side)
    views = [
        View(own_paths, detector, species, side if side_by_side else None, min_score)
        for side, own_paths in enumerate(paths)
    ]
    pipeline = StereoPipeline(views[0], views[1], rig, detector is not None)
    is_video = views[0].times is not None
    if time_offset is not None and not (is_video and math.isfinite(time_offset)):
        raise MmfishError("time_offset (--time-offset) must be finite, and applies only to videos.")
    # Fish that were marked in scattered frames of a video are separate fish, like those of images.
    is_tracked = bool(rig) and views[0].is_continuous and views[1].is_continuous
    length_kind = normalize_name(length_kind or "")
    source = views[0] if views[0].has_fish else views[1]
    table = StereoTable(is_tracked, length_kind, source.length_kind, weights, source.species)
    settings: dict[str, Any] = {"baseline_mm": rig and rig.baseline_mm, "time_offset_s": None}
    metadata = ResultMetadata(
        command="measure",
        inputs=[escape_invalid_utf8(path) for path in dict.fromkeys([*paths[0], *paths[1]])],
        length_kind=length_kind or source.length_kind,
        min_score=detector.min_score if detector else min_score,
        width=views[0].size[0],
        height=views[0].size[1],
        settings={"stereo": settings},
    )
    outputs = FrameOutputs("measure", [*paths[0], *paths[1]], out, draw, overwrite)

    def write_drawing(entry: JournalEntry, left: np.ndarray, right: np.ndarray) -> None:
        name = format_drawing_name(entry.id, entry.path, entry.video_index)
        outputs.write_drawing(name, draw_stereo_rows(left, right, entry.data))

    def process_frames(last_entry: JournalEntry | None) -> Iterator[JournalItem]:
        start = last_entry.index + 1 if last_entry else 0
        for item in pipeline.iter_frames(
            settings["time_offset_s"] or 0.0, start, write_drawing if draw else None
        ):
            if isinstance(item, JournalEntry):
                item.data = table.format_rows(item.data)
            yield item

    with ExitStack() as stack:
        tracks_path = out.with_name(f"{out.name}.fish.csv") if out and is_tracked else None
        camera_path = camera if isinstance(camera, str | Path) else None
        protected = [*views[0].files, *views[1].files, camera_path, weights]
        derived_paths = [*filter(None, [tracks_path]), *export_paths.values()]
        stack.enter_context(outputs.guard_outputs(protected, derived_paths))
        if is_video:
            is_known = time_offset is not None or side_by_side
            offset = (time_offset or 0.0) if is_known else pipeline.estimate_time_offset()
            settings["time_offset_s"] = round(offset, 6)
        if out:
            job = {
                "command": "measure",
                "inputs": [view.compute_signature() for view in views],
                "model": detector and detector.models.model.directory.checksums,
                "camera": rig and asdict(rig),
                "time_offset": settings["time_offset_s"],
                "weights": weights and zlib.crc32(Path(weights).read_bytes()),
                "species": source.species,
                "length_kind": length_kind,
                "min_score": metadata.min_score,
                "fish_size": fish_size,
            } | ({"draw": outputs.guard.get_relative_name(draw)} if draw else {})
            encoder = CsvEncoder(table.columns, table.assign_tracks)
            items = write_results(outputs.guard, metadata, job, process_frames, encoder)
        else:
            items = collect_metadata(process_frames(None), metadata)
        result = StereoResult(metadata, table.columns, out and out.absolute())
        report_progress = stack.enter_context(show_progress("Measuring"))
        for item in stack.enter_context(closing(items)):
            if isinstance(item, JournalEntry):
                if not out:
                    table.assign_tracks(item)
                result.add_entry(item)
                report_progress((item.index + 1) / len(views[0].frames), f"{result.fish} fish")
        if is_tracked:
            result.tracks = table.summarize_tracks(result.to_dataframe(), views[0].size)
        if out:
            _write_derived_tables(outputs.guard, result, tracks_path, export_paths)
    _warn_if_inconsistent(result)
    return result


def _load_rig(
    camera: str | Path | StereoRig | Camera | None, unit: str | None, is_rectified: bool
) -> StereoRig | None:
    if is_rectified != (camera is None) or isinstance(camera, Camera):
        raise MmfishError(
            "A stereo pair needs either its stereo calibration as camera (--camera), or "
            "rectified=True (--rectified) to match rectified images without measuring lengths."
        )
    return read_rig(camera, unit) if isinstance(camera, str | Path) else camera


def _load_detector(
    model: Model | str | Path, min_score: float | None, fish_size: float | None, runtime: Runtime
) -> Detector:
    from mmfish.inference.pool import ModelPool

    models: ModelPool[Model] = ModelPool(model, runtime)
    return Detector(models, models.model.min_score if min_score is None else min_score, fish_size)


def _list_view_paths(
    left: Sequence[Path], right: str | Path | Sequence[str | Path] | None, is_side_by_side: bool
) -> list[list[Path]]:
    if is_side_by_side and right is not None:
        raise MmfishError("Pass either right (--right) or side_by_side (--side-by-side).")
    right_paths = to_path_list(() if right is None else right)
    if not left or not (right_paths or is_side_by_side):
        raise MmfishError("inputs and right (--right) must each name at least one file.")
    if shared := {path.resolve() for path in left} & {path.resolve() for path in right_paths}:
        raise MmfishError(f"{shared.pop()} is both the left and the right view.")
    return [list(left), right_paths or list(left)]


def _list_export_paths(out: Path | None, format_names: Sequence[str]) -> dict[str, Path]:
    names = [name.casefold() for name in format_names]
    if unknown := set(names) - EXPORT_SUFFIXES.keys():
        raise MmfishError(
            f"export (--export) must be one of {', '.join(EXPORT_SUFFIXES)}, not {unknown.pop()!r}."
        )
    if out is None and names:
        raise MmfishError("export writes its files beside out, which is None.")
    return {name: get_export_path(out, name) for name in names if out}


def _write_derived_tables(
    guard: OutputGuard, result: StereoResult, tracks_path: Path | None, exports: dict[str, Path]
) -> None:
    if tracks_path and result.tracks is not None:
        cells = [map(round_cell, row) for row in result.tracks.itertuples(index=False)]
        guard.write_bytes(tracks_path, encode_csv([list(result.tracks), *map(list, cells)]))
    for name, path in exports.items():
        tables = result.to_dataframe("rows"), result.to_dataframe("fish")
        guard.write_bytes(path, encode_export(name, *tables, guard.path.stem))
    write_metadata(guard, result.metadata)


def _warn_if_inconsistent(result: StereoResult) -> None:
    names = "no_match", "large_residual", "ambiguous_match"
    if (count := np.sum([result.flags[name] for name in names])) > max(result.fish / 2, 2):
        logger.warning(
            "%d of %d fish have no good match in the other view. Check that left and right are not "
            "swapped, that the frames are simultaneous, and that the calibration is of this rig.",
            min(count, result.fish),
            result.fish,
        )
