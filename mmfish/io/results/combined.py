"""Combines the results of many videos into tables with `site` and `video` columns."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from mmfish.io.files import escape_invalid_utf8
from mmfish.io.output_guard import OutputGuard
from mmfish.io.results.metadata import ResultMetadata, VideoRecord, write_metadata
from mmfish.io.results.writer import JsonListEncoder
from mmfish.io.tables import escape_formula
from mmfish.io.text import read_json
from mmfish.io.video_tree import TreeVideo

if TYPE_CHECKING:
    import pandas as pd

VIDEO_COLUMNS = ("site", "video")


@dataclass
class PartialResult:
    """The finished result of one video, or of all still images."""

    path: Path
    metadata: ResultMetadata
    video: TreeVideo | None
    images: Sequence[Path]  # as the inputs spell them; the result has their absolute paths

    def __post_init__(self) -> None:
        self._names = {
            escape_invalid_utf8(path.absolute()): escape_invalid_utf8(path) for path in self.images
        }
        self._record = create_video_record(self.video) if self.video else VideoRecord("", "", "")
        self.video_cells = self._record.site, self._record.video

    def get_input_name(self, stored_path: str) -> str:
        """Return how the inputs spell a path of this result. A video may have moved since."""
        return self._record.path or self._names.get(stored_path, stored_path)


def create_video_record(video: TreeVideo) -> VideoRecord:
    site, name, path = map(escape_invalid_utf8, (video.site, video.name, video.path))
    return VideoRecord(site, name, path)


def assign_video_columns(table: pd.DataFrame, metadata: ResultMetadata) -> pd.DataFrame:
    """Set `site` and `video` from the `image` column, if `metadata` lists videos."""
    for column in VIDEO_COLUMNS if metadata.videos else ():
        cells = {record.path: getattr(record, column) for record in metadata.videos}
        table[column] = table["image"].map(cells).fillna("").astype(str)
    return table


def write_combined_result(
    guard: OutputGuard,
    parts: Sequence[PartialResult],
    inputs: Sequence[Path],
    problems: Sequence[str],
    complete: bool,
) -> ResultMetadata:
    """Write the first output of `guard`, each further table of `parts`, and their metadata."""
    metadata = msgspec.structs.replace(
        parts[0].metadata,
        complete=False,
        source="",
        inputs=list(map(escape_invalid_utf8, inputs)),
        problems=list(problems),
        frames=sum(part.metadata.frames for part in parts),
        tracks=sum(part.metadata.tracks for part in parts),
        tables={role: name for part in parts for role, name in part.metadata.tables.items()},
        settings={
            key: value
            for key, value in parts[0].metadata.settings.items()
            if all(part.metadata.settings.get(key) == value for part in parts)
        },
        images=[],
        videos=[],
    )
    if len({(part.metadata.width, part.metadata.height) for part in parts}) > 1:
        metadata.width = metadata.height = 0
    write_metadata(guard, metadata)  # after a kill, old and new tables may be mixed

    id_offsets = [0]
    for part in parts:
        for image in part.metadata.images:
            path, image_id = part.get_input_name(image.path), (image.id or 0) + id_offsets[-1]
            metadata.images.append(msgspec.structs.replace(image, path=path, id=image_id))
        id_offsets.append(metadata.images[-1].id or 0 if metadata.images else 0)
        if part.video:
            record = create_video_record(part.video)
            record.result = guard.get_relative_name(part.path)
            record.frames, record.tracks = part.metadata.frames, part.metadata.tracks
            record.width, record.height = part.metadata.width, part.metadata.height
            settings = part.metadata.settings
            record.settings = {k: v for k, v in settings.items() if k not in metadata.settings}
            metadata.videos.append(record)
    for name in metadata.tables.values() or [guard.path.name]:
        with guard.replace_file(guard.path.with_name(name)) as scratch_path:
            if scratch_path.suffix.lower() == ".json":
                _concatenate_coco_results(parts, id_offsets, scratch_path)
            else:
                sources = [
                    part for part in parts if escape_invalid_utf8(name) in part.metadata.files
                ]
                _concatenate_tables(sources, scratch_path)
    metadata.complete = complete
    write_metadata(guard, metadata)
    return metadata


def _concatenate_tables(parts: Sequence[PartialResult], target: Path) -> None:
    """Copy the rows of each part's table with the name of `target`. Columns match by name."""
    header: dict[str, None] = {}
    for part in parts:
        with part.path.with_name(target.name).open(encoding="utf-8", newline="") as file:
            header |= dict.fromkeys(next(csv.reader(file)))
    with target.open("w", encoding="utf-8", newline="") as output:
        writer = csv.DictWriter(output, [*header | dict.fromkeys(VIDEO_COLUMNS)])
        writer.writeheader()
        for part in parts:
            cells = dict(zip(VIDEO_COLUMNS, map(escape_formula, part.video_cells), strict=True))
            with part.path.with_name(target.name).open(encoding="utf-8", newline="") as file:
                for row in csv.DictReader(file):
                    if "image" in row:
                        row["image"] = escape_formula(part.get_input_name(row["image"]))
                    writer.writerow(row | cells)


def _concatenate_coco_results(
    parts: Sequence[PartialResult], id_offsets: Sequence[int], target: Path
) -> None:
    encoder = JsonListEncoder(list)
    with target.open("wb") as output:
        output.write(encoder.header)
        for part, id_offset in zip(parts, id_offsets, strict=False):
            records = read_json(part.path)
            for record in records:
                record["image_id"] += id_offset
                record.update(zip(VIDEO_COLUMNS, part.video_cells, strict=True))
            output.write(encoder.encode_rows(records))
        output.write(encoder.footer)
