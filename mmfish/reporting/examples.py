"""The section with example images, on which a reader can check the measurements."""

from __future__ import annotations

import cv2
import numpy as np
import pandas as pd

from mmfish.geometry.points import to_xy
from mmfish.geometry.sampling import ImagePyramid
from mmfish.morphometry.flags import FLAG_DESCRIPTIONS, is_excluded
from mmfish.reporting.blocks import Figure, Section, encode_data_uri
from mmfish.reporting.formatting import format_number
from mmfish.reporting.images import read_images
from mmfish.reporting.reading import get_points
from mmfish.reporting.result_set import ResultSet, has_any_flag
from mmfish.reporting.sample import Sample
from mmfish.visualization.draw import SUBPIXEL_BITS, to_fixed_point

_INCLUDED_COLOR, _EXCLUDED_COLOR = "#2ee6d6", "#ff8c1a"
# All chosen by eye.
_OVERVIEW_SIZE, _CLOSE_UP_SIZE = (1400, 800), (480, 270)
_MIN_CLOSE_UP_PX = 64  # source pixels across a close-up; fewer give only a blur
_MAX_SPECIES, _MAX_FLAGS = 3, 6


def build_example_section(result: ResultSet, sample: Sample) -> Section:
    section, titles = Section("Examples"), _select_examples(result, sample)
    examples, close_ups = result.rows.loc[list(titles)], {}
    # With one fish per image, the close-ups show all that an overview would.
    has_overview = sample.max_count > 1 or not titles
    overview_indices = [int(result.frames["fish_count"].argmax())] if has_overview else []
    for frame_index, pixels in read_images(result, [*overview_indices, *examples["frame_index"]]):
        pyramid = ImagePyramid(pixels)
        if frame_index in overview_indices:
            rows = result.get_frame_rows(frame_index)
            scale = min(np.divide(_OVERVIEW_SIZE, pixels.shape[1::-1]))
            ends = _get_endpoints(rows)
            ends = np.where(np.isnan(ends), get_points(rows)[:, None], ends)
            uri = _encode_annotated_image(pyramid.resize(scale).copy(), scale * ends, rows)
            caption = f"{result.format_frame_name(frame_index)}: {len(rows):,} fish."
            if _has_known_head(rows).any():
                caption += " A dot marks each head."
            figure = Figure([uri], "The picture with the most fish", caption, "full")
            if rows["is_excluded"].any():
                figure.legend = [(_INCLUDED_COLOR, "No flag"), (_EXCLUDED_COLOR, "Flagged")]
            section.blocks.append(figure)
        for index in examples.index[examples["frame_index"] == frame_index]:
            if uri := _render_close_up(pyramid, examples.loc[[index]]):
                caption = result.format_fish_name(index)
                close_ups[index] = Figure([uri], titles[index], caption, "third")
    section.blocks += [close_ups[index] for index in titles if index in close_ups]
    if not section.blocks:
        section.blocks.append("The pictures were not found at the paths in the result.")
    return section


def _select_examples(result: ResultSet, sample: Sample) -> dict[int, str]:
    """Return titles by row index. Errors are most frequent among the shortest and longest fish."""
    titles = {}
    for group in sample.groups[:_MAX_SPECIES]:
        lengths = sample.get_sizes(f"length_{sample.unit}", group.indices).sort_values(
            kind="stable"
        )
        ranks = {0: "Shortest", len(lengths) // 2: "Median", len(lengths) - 1: "Longest"}
        for rank, adjective in ranks.items() if len(lengths) else ():
            index = lengths.index[rank]
            name = f"{adjective} {group.species}" if len(lengths) > 1 else group.species
            length = f"{group.length_label} {format_number(lengths[index])} {sample.unit}"
            titles[sample.fish["row"][index] if result.is_tracked else index] = f"{name}: {length}"
    flags = [
        name
        for name in FLAG_DESCRIPTIONS
        if is_excluded([name]) and has_any_flag(result.rows, name).any()
    ]
    for flag in flags[:_MAX_FLAGS]:
        # A fish with only this flag illustrates it best.
        is_only_flag = result.rows["flags"] == flag
        indices = np.flatnonzero(
            is_only_flag if is_only_flag.any() else has_any_flag(result.rows, flag)
        )
        titles.setdefault(indices[len(indices) // 2], f"Flagged: {flag}")
    return titles


def _get_endpoints(rows: pd.DataFrame) -> np.ndarray:
    """Return (N, 2) complex tail and head: the keypoints, or else from center, angle and length."""
    ends = np.column_stack([get_points(rows, "tail_"), get_points(rows, "head_")])
    heading, box_angle = rows.reindex(columns=["angle_deg", "box_angle_deg"]).to_numpy(float).T
    directions = np.exp(1j * np.radians(np.where(np.isnan(heading), box_angle, heading)))
    offsets = np.outer(rows["length_px"].to_numpy() * directions, [-0.5, 0.5])
    has_ends = np.isfinite(ends).all(axis=1, keepdims=True)
    return np.where(has_ends, ends, get_points(rows)[:, None] + offsets)


def _has_known_head(rows: pd.DataFrame) -> np.ndarray:
    return rows.reindex(columns=["angle_deg"]).notna().to_numpy()[:, 0]


def _render_close_up(pyramid: ImagePyramid, row: pd.DataFrame) -> str:
    """Rotate the fish to horizontal by the smaller angle, which keeps a side view upright."""
    (width, height), [ends] = _CLOSE_UP_SIZE, _get_endpoints(row)
    axis = ends[1] - ends[0]
    if not abs(axis) > 0:
        return ""
    step = axis * max(1.5, _MIN_CLOSE_UP_PX / abs(axis)) / width
    step = -step if step.real < 0 else step
    canvas = pyramid.extract_crop(ends.mean(), step, step * 1j, _CLOSE_UP_SIZE)
    canvas_ends = (ends - ends.mean()) / step + complex(width, height) / 2
    return _encode_annotated_image(canvas, canvas_ends[None], row)


def _encode_annotated_image(canvas: np.ndarray, ends: np.ndarray, rows: pd.DataFrame) -> str:
    """Draw (N, 2) complex `ends` on `canvas`. The new JPEG has no EXIF data, such as a location."""
    has_head = _has_known_head(rows)
    for index in np.flatnonzero(np.isfinite(ends).all(axis=1)):
        line = to_fixed_point(to_xy(ends[index]))
        color = _EXCLUDED_COLOR if rows["is_excluded"].iloc[index] else _INCLUDED_COLOR
        rgb, has_dot = (
            tuple(bytes.fromhex(color[1:])),
            has_head[index] or (line[0] == line[1]).all(),
        )
        for points, thickness in ((line, 2), (line[[1, 1]], 9 if has_dot else 2)):
            cv2.polylines(canvas, [points], False, rgb, thickness, cv2.LINE_AA, SUBPIXEL_BITS)
    bgr = cv2.cvtColor(canvas, cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 85])
    return encode_data_uri("jpeg", jpeg.tobytes())
