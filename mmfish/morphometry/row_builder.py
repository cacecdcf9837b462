"""The rows of the `measure` table. Column names end in their units."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmfish.errors import MmfishError
from mmfish.io.files import escape_invalid_utf8
from mmfish.io.media.images import read_orientation
from mmfish.io.results.writer import round_cell
from mmfish.morphometry.inputs import FrameInput, MaskInputs, MediaInputs
from mmfish.morphometry.measurer import FishMeasurer, Measurement, ScaleFinder
from mmfish.morphometry.scale import Scale
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.morphometry.scale_table import read_image_scales
from mmfish.morphometry.weight_estimator import WeightEstimator

Row = dict[str, Any]
END_COLUMNS = ("tail_x_px", "tail_y_px", "head_x_px", "head_y_px")
WEIGHT_COLUMNS = ("weight_g", "weight_low_g", "weight_high_g", "condition_k")


class RowBuilder:
    """Measures frames with one set of options, and formats each fish as a row."""

    def __init__(
        self,
        inputs: MaskInputs | MediaInputs,
        measurer: FishMeasurer,
        scale_source: ScaleSource,
        weight_estimator: WeightEstimator | None,
        length_kind: str,
    ) -> None:
        self._measurer, self._scale_source = measurer, scale_source
        self._weight_estimator, self._length_kind = weight_estimator, length_kind
        has_label_scales = any(frame.mm_per_px for frame in inputs.frames)
        self.has_scale = has_label_scales or any(
            (scale_source.fixed, scale_source.marker, scale_source.grid_mm, scale_source.table)
        )
        self.image_scales: dict[Path, float | None] = {}
        if scale_source.table:
            image_paths = [frame.path for frame in inputs.frames] + inputs.media_files
            self.image_scales = read_image_scales(Path(scale_source.table), image_paths)
        self._reference_orientation = None
        if scale_source.depends_on_orientation:
            mask_paths = {frame.mask_path for frame in inputs.frames}
            photo_paths = (path for path in inputs.files if path not in mask_paths)
            self._reference_orientation = scale_source.find_reference_orientation(photo_paths)
        self._oriented_sources: dict[tuple[int, tuple[int, int]], ScaleSource] = {}
        self.columns = [
            *("image", "frame", "time_s", "fish", "species", "score"),
            *_append_unit(measurer.size_names, "px"),
            *("angle_deg", *END_COLUMNS),
            *_append_unit(measurer.size_names, "mm"),
            *("length_kind", *WEIGHT_COLUMNS, "flags"),
        ]

    def measure_frame(self, frame: FrameInput) -> list[Measurement]:
        """Measure the fish of a frame. Raises MmfishError if the scale does not apply to it."""
        scale = self._find_scale(frame)
        entry = frame.entry
        measurements = self._measurer.measure_fish(
            entry.fish, entry.size, scale, frame.are_instances
        )
        for row, measurement in enumerate(measurements):
            measurement.flags += [name for name, column in frame.flags.items() if column[row]]
            is_unscaled = self.has_scale and not measurement.millimeters
            if is_unscaled and "no_scale" not in measurement.flags:
                measurement.flags.append("no_scale")
        return measurements

    def build_rows(self, frame: FrameInput, measurements: list[Measurement]) -> list[list[Any]]:
        """Return the rounded cells of each fish. Weight flags are added to `measurements`."""
        entry, rows = frame.entry, []
        for index, measurement in enumerate(measurements):
            row = {
                "image": escape_invalid_utf8(entry.path),
                "frame": entry.video_index,
                "time_s": entry.seconds,
                "fish": index + 1,
                "species": frame.species[entry.fish.categories[index]],
                "score": float(entry.fish.scores[index]),
                "length_kind": self._length_kind,
                **build_size_cells(measurement),
            }
            if self._weight_estimator:
                cells, flags = self._weight_estimator.estimate_weight(measurement, row["species"])
                row |= cells
                measurement.flags += flags
            row["flags"] = " ".join(measurement.flags)
            rows.append([round_cell(row.get(column)) for column in self.columns])
        return rows

    def _find_scale(self, frame: FrameInput) -> Scale | ScaleFinder | None:
        source, path, size = self._scale_source, frame.entry.path, frame.entry.size
        if reference := self._reference_orientation:
            orientation = reference
            with suppress(MmfishError):  # outlines can be measured without their image
                orientation = read_orientation(path)
            if (orientation, size) not in self._oriented_sources:
                self._oriented_sources[orientation, size] = source.reorient(
                    reference, orientation, size
                )
            source = self._oriented_sources[orientation, size]
            source.check_image_size(path, size)
        if source.marker:
            return source.find_scale(frame.read_pixels())
        if source.grid_mm:
            return lambda points: source.find_grid_scales(frame.read_pixels(), points)
        if source.fixed is None and (mm_per_px := self.image_scales.get(path, frame.mm_per_px)):
            return Scale.from_mm_per_px(mm_per_px, source.camera)
        return source.fixed


def build_size_cells(fish: Measurement) -> Row:
    """Return the sizes, the heading and the end points of a fish, by column name."""
    row: Row = {"angle_deg": round(fish.heading, 2) % 360}
    row |= zip(END_COLUMNS, fish.ends.ravel().tolist(), strict=True)
    for sizes, unit in ((fish.pixels, "px"), (fish.millimeters or {}, "mm")):
        row |= zip(_append_unit(sizes, unit), sizes.values(), strict=True)
    return row


def _append_unit(names: Iterable[str], unit: str) -> list[str]:
    return [f"{name}_{unit}2" if name == "area" else f"{name}_{unit}" for name in names]
