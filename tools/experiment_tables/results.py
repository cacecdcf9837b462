"""Stores finished runs as JSON Lines, and formats them as Markdown tables."""

from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

from mmfish.errors import MmfishError
from mmfish.io.atomic import write_atomically
from mmfish.serialization import encode_json

Record = dict[str, Any]
FORMAT_VERSION = 1
RESULTS_FILE = "results.jsonl"
TABLES_FILE = "tables.md"


def read_records(work_dir: Path) -> list[Record]:
    """Return the records in `work_dir`, in the order in which they were appended."""
    path, records = work_dir / RESULTS_FILE, []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            records.append(msgspec.json.decode(line))
        except msgspec.DecodeError:
            continue  # truncated when the process was killed; that run is repeated
    if any(record.get("format") != FORMAT_VERSION for record in records):
        raise MmfishError(f"{path} is not in format {FORMAT_VERSION}, which this mmfish reads.")
    return records


def append_record(work_dir: Path, record: Record) -> None:
    with (work_dir / RESULTS_FILE).open("ab") as file:
        # A leading newline separates this record from a truncated one.
        file.write(b"\n" + encode_json({"format": FORMAT_VERSION, **record}))


def get_metric(values: dict[str, float], name: str) -> float | None:
    """Look up `name` exactly, or else under the first evaluator prefix that has it."""
    return values.get(
        name, next((value for key, value in values.items() if key.endswith(f"/{name}")), None)
    )


def write_tables(work_dir: Path) -> str:
    """Write and return the Markdown tables, one per combination of data, budget and options."""
    tables: dict[tuple[str, str], dict[Any, Record]] = defaultdict(dict)
    versions = {}
    for record in read_records(work_dir):
        run = (*record["row"].values(), record["seed"])
        tables[record["table"], record["setting"]][run] = record
        versions[record["table"], record["setting"], run[:-1]] = record.get("version")
    # Exclude seeds that ran with an earlier version of the row's config or labels.
    for key, runs in tables.items():
        tables[key] = {
            run: record
            for run, record in runs.items()
            if record.get("version") == versions[(*key, run[:-1])]
        }
    if not tables:
        raise MmfishError(f"{work_dir / RESULTS_FILE} contains no runs.")
    text = "\n".join(_format_table(list(tables[key].values())) for key in sorted(tables))
    with write_atomically(work_dir / TABLES_FILE) as scratch_path:
        scratch_path.write_text(text, encoding="utf-8")
    return text


def _format_table(records: list[Record]) -> str:
    latest, rows = records[-1], defaultdict(list)
    for record in sorted(records, key=lambda record: record["place"]):
        rows[tuple(record["row"].values())].append(record)
    headings = [*latest["row"], *latest["columns"], "Steps", "Seeds"]
    lines = [headings, ["---"] * len(headings)]
    for cells, runs in rows.items():
        successful = [run for run in runs if "error" not in run]
        metric_values = [
            [get_metric(run["metrics"], name) for run in successful]
            for name in latest["columns"].values()
        ]
        steps = _format_statistic([run["steps"] for run in successful])
        failed = f", {len(runs) - len(successful)} failed" if len(successful) < len(runs) else ""
        lines.append(
            [*cells, *map(_format_statistic, metric_values), steps, f"{len(successful)}{failed}"]
        )
    body = "".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines
    )
    devices = ", ".join(sorted({record["device"] for record in records if "device" in record}))
    return f"## {latest['title']}\n\n{latest['setting']}. Device: {devices or 'none'}.\n\n{body}"


def _format_statistic(values: list[Any]) -> str:
    """Format the mean and half the range over seeds."""
    if not values or None in values:
        return "-"
    mean, half_range = fmean(values), (max(values) - min(values)) / 2
    decimals = 0 if all(isinstance(value, int) for value in values) else 3 if abs(mean) < 1 else 2
    show_range = len(values) > 1 and (decimals or half_range)
    return f"{mean:,.{decimals}f}" + (f" ± {half_range:,.{decimals}f}" if show_range else "")
