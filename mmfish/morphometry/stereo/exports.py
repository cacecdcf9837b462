"""Stereo lengths in the formats of CheckEM, EventMeasure and VIAME."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from mmfish.io.results.writer import encode_csv, round_cell
from mmfish.morphometry.flags import is_excluded, parse_flags
from mmfish.morphometry.species import is_unknown_species

if TYPE_CHECKING:
    import pandas as pd

# CheckEM recognizes its inputs by these endings.
EXPORT_SUFFIXES = {"checkem": "_length.csv", "eventmeasure": "_Lengths.txt", "viame": ".viame.csv"}
_VIAME_HEADER = (
    b"# 1: Detection or Track-id,2: Video or Image Identifier,3: Unique Frame Identifier,"
    b"4-7: Img-bbox(TL_x,TL_y,BR_x,BR_y),8: Detection or Length Confidence,"
    b"9: Target Length (0 or -1 if invalid),10-11+: Repeated Species,"
    b"Confidence Pairs or Attributes\r\n"
)
_BOX_MARGIN = 0.15  # around the head and the tail, in body lengths: about half a body's depth


def get_export_path(result: Path, format_name: str) -> Path:
    return result.with_name(result.stem + EXPORT_SUFFIXES[format_name])


def encode_export(format_name: str, rows: pd.DataFrame, fish: pd.DataFrame, sample: str) -> bytes:
    """Return the content of an export.

    Args:
        format_name: A key of EXPORT_SUFFIXES.
        rows: The result, with a row per fish and frame.
        fish: A row per fish: `rows` for images, and the track summaries for a video.
        sample: The name of the deployment.
    """
    if format_name == "viame":
        return _VIAME_HEADER + encode_csv(_iter_viame_rows(rows))
    records = [record for record in _list_records(fish) if _has_valid_length(record)]
    if format_name == "checkem":
        header = ["opcode", "family", "genus", "species", "length_mm", "count"]
        cells = [[sample, *_split_taxon(r["species"]), r["length_mm"], 1] for r in records]
        return encode_csv([header, *cells])
    header = ["OpCode", "Filename", "Frame", "Time", "Length", "Precision", "Range"]
    header += ["Family", "Genus", "Species", "Number"]
    cells = [
        [
            *(
                sample,
                Path(r["image"]).name,
                r["frame"],
                r["time_s"] and round(r["time_s"] / 60, 5),
            ),
            *(r["length_mm"], r["length_sd_mm"], r["range_mm"]),
            *(*_split_taxon(r["species"]), 1),
        ]
        for r in records
    ]
    text = io.StringIO()
    escaped = csv.reader(io.StringIO(encode_csv([header, *cells]).decode(), newline=""))
    csv.writer(text, delimiter="\t").writerows(escaped)
    return text.getvalue().encode()


def _list_records(table: pd.DataFrame) -> list[dict]:
    records = table.to_dict("records")
    return [{name: round_cell(value) for name, value in record.items()} for record in records]


def _has_valid_length(record: dict) -> bool:
    return bool(record["length_mm"]) and not is_excluded(parse_flags(record["flags"]))


def _split_taxon(name: str) -> list[str]:
    """Return the family, genus and species in a name such as `Salmonidae Salmo salar`."""
    words = [] if is_unknown_species(name) else name.replace("_", " ").split()
    family = words.pop(0) if words and words[0].casefold().endswith("idae") else "Unknown"
    return [family, words[0] if words else "Unknown", " ".join(words[1:]) or "spp"]


def _iter_viame_rows(rows: pd.DataFrame) -> Iterator[list]:
    """Yield the left view's fish. One without a track has an id of its own."""
    image_indices = {image: index for index, image in enumerate(rows["image"].unique())}
    next_id = int(rows["track_id"].fillna(0).to_numpy().max(initial=0)) if "track_id" in rows else 0
    for record in _list_records(rows.dropna(subset="length_px")):
        if not record.get("track_id"):
            record["track_id"] = next_id = next_id + 1
        margin = _BOX_MARGIN * record["length_px"]
        xs, ys = ([record[f"{end}_{axis}_px"] for end in ("head", "tail")] for axis in "xy")
        box = min(xs) - margin, min(ys) - margin, max(xs) + margin, max(ys) + margin
        frame = image_indices[record["image"]] if record["frame"] is None else record["frame"]
        score = 1 if record["score"] is None else record["score"]
        length = record["length_mm"] if _has_valid_length(record) else -1
        points = [f"(kp) {end} {x} {y}" for end, x, y in zip(("head", "tail"), xs, ys, strict=True)]
        yield [
            *(record["track_id"], Path(record["image"]).name, frame, *(round(v, 1) for v in box)),
            *(score, length, record["species"], score, *(points if record["length_kind"] else [])),
        ]
