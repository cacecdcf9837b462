"""TPS files of geometric morphometrics. Their y axis points up from the bottom of the image."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_high

import numpy as np

from mmfish.geometry.polylines import resample_polyline
from mmfish.io.labels.builder import LabelBuilder
from mmfish.io.labels.locate import ImageFinder, describe_unresolved_image
from mmfish.io.labels.records import (
    FishRecord,
    ImageRecord,
    append_visibility,
    parse_scale,
    parse_vertices,
)
from mmfish.io.media.images import read_image_size
from mmfish.io.tables import parse_number, parse_number_line
from mmfish.io.text import read_text
from mmfish.structures import LabelSet, Skeleton

logger = logging.getLogger(__name__)

_MISSING_COORDINATE = -1.0  # tpsDig writes it for x and y of a missing landmark


@dataclass
class _Block:
    section: str  # LM, LM3, CURVES or OUTLINES
    stated_count: str
    lines: list[str] = field(default_factory=list)


@dataclass
class _Specimen:
    line_number: int
    blocks: list[_Block]  # the landmarks first
    fields: dict[str, str] = field(default_factory=dict)


@dataclass
class _CurvedFish:
    """A fish whose curves are not yet among its keypoints."""

    fish: FishRecord
    curves: list[np.ndarray]  # each (P, 2)
    location: str  # for messages


def read_records(files: Sequence[Path], builder: LabelBuilder) -> None:
    """Add TPS files to `builder`. The points of curves follow the landmarks as keypoints."""
    curved = [entry for file in files for entry in _read_file(file, builder) if entry.curves]
    if curved:
        _append_curves(curved, builder)


def _read_file(file: Path, builder: LabelBuilder) -> Iterator[_CurvedFish]:
    specimens = list(_parse_specimens(read_text(file)))
    counts = Counter(s.blocks[0].stated_count for s in specimens if s.blocks[0].lines)
    common_count = max(counts, key=counts.__getitem__, default="0")
    names = [_get_image_name(specimen, index) for index, specimen in enumerate(specimens)]
    matches = ImageFinder(file.parent).find_images(names, file.stem)
    images: dict[Path, ImageRecord] = {}
    for specimen, name in zip(specimens, names, strict=True):
        location = f"{file}, line {specimen.line_number}"
        if not name:
            builder.report_problem(location, "skipped, it names no IMAGE", path=file)
        elif not any(block.lines for block in specimen.blocks):
            builder.report_unlabeled(f"{file}, {name}", "it has no landmarks", file)
        elif len(matches[name]) != 1:  # y cannot be converted without the image height
            builder.report_problem(
                f"{file}, {name}", describe_unresolved_image(matches[name]), "missing_image", file
            )
        else:
            with builder.skip_invalid_record(location):
                [path], count = matches[name], specimen.blocks[0].stated_count
                if specimen.blocks[0].lines and count != common_count:
                    raise ValueError(f"it has {count} landmarks and most have {common_count}")
                image = images.get(path) or ImageRecord(file, path, size=read_image_size(path))
                scale = parse_scale(parse_number(specimen.fields.get("SCALE", "")))
                if scale and image.mm_per_px not in (None, scale):
                    raise ValueError(f"{name} has both SCALE={image.mm_per_px} and SCALE={scale}")
                fish, curves = _read_specimen(specimen, image.size[1])
                builder.declare_points(fish.point_names)
                image.fish.append(fish)
                image.mm_per_px = scale or image.mm_per_px
                images[path] = image
                yield _CurvedFish(fish, curves, location)
    builder.images += images.values()


def _get_image_name(specimen: _Specimen, index: int) -> str:
    """IMAGE, or else ID as geomorph writes it. tpsDig's default ID, the index, is not a name."""
    identifier = specimen.fields.get("ID", "")
    return specimen.fields.get("IMAGE") or ("" if identifier == str(index) else identifier)


def _parse_specimens(text: str) -> Iterator[_Specimen]:
    specimen, section, is_in_block = None, "", False
    for number, line in enumerate(text.splitlines(), 1):
        key, is_field, value = line.partition("=")
        key, value = key.strip().upper(), value.strip()
        if is_field and key in ("LM", "LM3"):
            if specimen:
                yield specimen
            specimen, is_in_block = _Specimen(number, [_Block(key, value)]), True
        elif specimen is None:
            continue
        elif not is_field:
            if line.strip(" \t,;") and is_in_block:
                specimen.blocks[-1].lines.append(line)
        elif key in ("CURVES", "OUTLINES"):
            section = key
        elif key == "POINTS":
            specimen.blocks.append(_Block(section, value))
            is_in_block = True
        else:
            specimen.fields[key], is_in_block = value, False
    if specimen:
        yield specimen


def _read_specimen(specimen: _Specimen, height: int) -> tuple[FishRecord, list[np.ndarray]]:
    """The fish with its landmarks and outline, and its curves."""
    fish, curves = FishRecord(), []
    for index, block in enumerate(specimen.blocks):
        rows, count = [parse_number_line(line) for line in block.lines], block.stated_count
        if len(rows) != int(count) or any(len(row) != 2 for row in rows):
            raise ValueError(f"{block.section}={count} is not followed by {count} lines of x and y")
        points = np.array(rows).reshape(-1, 2)
        points[(points == _MISSING_COORDINATE).all(axis=1)] = np.nan
        points[:, 1] = height - points[:, 1]
        if index == 0:
            fish.point_names = Skeleton.create_unnamed(len(points)).names
            fish.points = append_visibility(points)
        elif block.section == "OUTLINES":
            fish.outline = [*(fish.outline or []), parse_vertices(points)]
        else:
            curves.append(points)
    return fish, curves


def _append_curves(curved: list[_CurvedFish], builder: LabelBuilder) -> None:
    """Append the curves as semilandmarks, so that one keypoint is one position on every fish."""
    [(curve_count, _)] = Counter(len(entry.curves) for entry in curved).most_common(1)
    fish_by_curve = defaultdict(list)
    for entry in curved:
        if len(entry.curves) != curve_count:
            cause = f"it has {len(entry.curves)} curves and most have {curve_count}"
            builder.report_problem(entry.location, f"curves left out, {cause}")
            continue
        for number, curve in enumerate(entry.curves, 1):
            if len(curve):
                fish_by_curve[number].append((entry.fish, curve))
    for number, pairs in sorted(fish_by_curve.items()):
        counts = [len(curve) for _, curve in pairs]
        count, is_unequal = median_high(counts), len(set(counts)) > 1
        if is_unequal:
            logger.warning(
                "%s: curve %d has %d to %d points. It is resampled to %d equidistant points.",
                *(builder.source, number, min(counts), max(counts), count),
            )
        names = tuple(f"curve{number}_{name}" for name in Skeleton.create_unnamed(count).names)
        builder.declare_points(names)
        for fish, curve in pairs:
            if is_unequal and np.isnan(curve).any():
                curve = np.full((count, 2), np.nan)  # its arc length is unknown
            elif is_unequal:
                curve = resample_polyline(curve, count)
            fish.point_names += names
            fish.points = np.concatenate([fish.points, append_visibility(curve)])


def write_files(labels: LabelSet, image_names: Sequence[str], target: Path) -> list[str]:
    """Write one TPS file with a specimen for each fish, and return notes on losses."""
    lines = []
    specimen_count = 0
    for frame, name in zip(labels.frames, image_names, strict=True):
        fish = frame.fish
        blocks = [
            _format_points("LM", points, frame.height) + _format_outline(outline, frame.height)
            for points, outline in zip(fish.keypoints, fish.outlines, strict=True)
        ]
        for block in blocks:
            lines += [*block, f"IMAGE={' '.join(name.splitlines())}", f"ID={specimen_count}"]
            lines += [f"SCALE={frame.mm_per_px:.10g}"] if frame.mm_per_px else []
            specimen_count += 1
    target.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    empty_count = sum(not len(frame.fish) for frame in labels.frames)
    return (
        [f"tps cannot hold images without fish: {empty_count:,} left out."] if empty_count else []
    )


def _format_outline(outline: list[np.ndarray] | None, height: int) -> list[str]:
    if not outline:
        return []
    parts = (line for polygon in outline for line in _format_points("POINTS", polygon, height))
    return [f"OUTLINES={len(outline)}", *parts]


def _format_points(key: str, points: np.ndarray, height: int) -> list[str]:
    flipped = np.nan_to_num(points * (1, -1) + (0, height), nan=_MISSING_COORDINATE)
    return [f"{key}={len(points)}", *(f"{x:.5f} {y:.5f}" for x, y in flipped)]
