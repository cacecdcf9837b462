import json
import os
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from experiment_tables import running
from experiment_tables.plan import plan_runs
from experiment_tables.results import append_record, read_records, write_tables
from experiment_tables.training import measure_cost

import mmfish
from mmfish.errors import MmfishError
from mmfish.io.output_guard import guard_directory
from mmfish.synthetic import write_demo_set

CONFIGS = Path(mmfish.config_path("x")).parent
# A fake for training, in a module that a worker process can import.
FAKE_TRAINING_SOURCE = """
import os
def try_run(run, runs_directory, worker_index=0):
    if run.config["x"] == "dies":
        os._exit(1)
    score = run.config["x"] + 0.2 * run.config["randomness"]["seed"]
    return {"metrics": {"fish/AP": score}, "steps": 1200, "seconds": 0, "device": str(os.getpid())}
"""


@pytest.fixture
def write_table(tmp_path):
    (tmp_path / "c.py").write_text("x = 0\nparts = [dict(a=1, b=2)]\nopt = dict(type='A', lr=1)\n")

    def write(text, name="table.yml"):
        (tmp_path / name).write_text(f"title: T\nconfig: c.py\nmetrics: [AP]\n{text}")
        return tmp_path / name

    return write


@pytest.fixture
def fake_training(tmp_path, monkeypatch):
    (tmp_path / "fake_training.py").write_text(FAKE_TRAINING_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(running, "_try_run", __import__("fake_training").try_run)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def test_override_precedence(write_table, tmp_path):
    (tmp_path / "small.yml").write_text("tiny: {x: 2, opt: {_delete_: true, lr: 1e-3}}")
    path = write_table(
        "options: {x: 1}\nsmall: [tiny]\n"
        "rows: [{name: A}, {name: B, options: {x: 3}}, {name: C, small: {}}]\n"
        "sweep: {Size: {key: parts.0.a, values: [5, 6]}}"
    )
    configs = [run.config for run in plan_runs([path], True, 1, (("parts.0.b", 7),))]
    assert [config["x"] for config in configs] == [2, 2, 3, 3, 1, 1]
    assert [config["parts"] for config in configs[:2]] == [[{"a": a, "b": 7}] for a in (5, 6)]
    assert configs[0]["opt"] == configs[3]["opt"] == {"lr": 0.001}
    assert plan_runs([path], False, 1, ())[0].config["x"] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("row: []", "unknown field `row`"),
        ("rows: [{name: A, option: {}}]", "unknown field `option`"),
        ("rows: [{options: {}}]", "required field `name`"),
        ("rows: [{name: A, options: 3}]", r"rows\[0\].options"),
        ("sweep: {X: {key: x}}", "required field `values`"),
        ("rows: [{name: A}, {name: A}]", "twice"),
        ("small: tiny", "small.yml"),
        ("rows: [", "table.yml"),
        ("rows: [{name: A, config: gone.py}]", "gone.py"),
        ("rows: [{name: A, options: {parts.3.a: 1}}]", "'A'.*Index 3"),
    ],
)
def test_invalid_table_raises_error_during_planning(write_table, text, cause):
    with pytest.raises(MmfishError, match=cause):
        plan_runs([write_table(text)], True, 1, ())


def test_killed_worker_fails_only_its_run(write_table, fake_training, tmp_path):
    runs = plan_runs([write_table("sweep: {X: {key: x, values: [dies, 0.1, 0.5]}}")], False, 2, ())
    assert running.execute_runs(runs, tmp_path / "work", 2) == 2
    text = write_tables(tmp_path / "work")
    assert "| dies | - | - | 0, 2 failed |\n| 0.1 | 0.200 ± 0.100 | 1,200 | 2 |\n" in text
    assert "| 0.5 | 0.600 ± 0.100 | 1,200 | 2 |" in text
    assert str(os.getpid()) not in {
        record.get("device") for record in read_records(tmp_path / "work")
    }


def test_only_new_or_changed_runs_are_executed(write_table, fake_training, tmp_path, monkeypatch):
    labels = tmp_path / "labels.json"
    labels.write_text("{}")
    first = write_table("sweep: {X: {key: x, values: [1, 2]}}")
    second = write_table("sweep: {X: {key: x, values: [2, 3]}}", "table_b.yml")

    def count_trained_runs(*tables):
        runs = plan_runs(tables, False, 1, (("labels", str(labels)),))
        spy = Mock(wraps=running._try_run)
        monkeypatch.setattr(running, "_try_run", spy)
        running.execute_runs(runs, tmp_path / "work", 0)
        return spy.call_count

    assert [
        count_trained_runs(first),
        count_trained_runs(first),
        count_trained_runs(first, second),
    ] == [2, 0, 1]
    assert write_tables(tmp_path / "work").count("| 2 | 2.00 | 1,200 | 1 |") == 2
    labels.write_text("{ }")
    assert count_trained_runs(first) == 2


def test_changed_row_is_not_averaged_with_its_old_seeds(write_table, fake_training, tmp_path):
    for x, seeds in ((0.1, 2), (0.7, 1)):
        path = write_table(f"rows: [{{name: A, options: {{x: {x}}}}}]")
        running.execute_runs(plan_runs([path], False, seeds, ()), tmp_path / "work", 0)
    assert "| A | 0.700 | 1,200 | 1 |" in write_tables(tmp_path / "work")


def test_budgets_get_separate_tables_and_truncated_records_are_skipped(
    write_table, fake_training, tmp_path
):
    path, work_dir = write_table("sweep: {X: {key: x, values: [0.5]}}"), tmp_path / "work"
    running.execute_runs(plan_runs([path], False, 1, (("steps", 1),)), work_dir, 0)
    with (work_dir / "results.jsonl").open("a") as file:
        file.write('\n{"format": 1, "tab')
    running.execute_runs(plan_runs([path], False, 1, (("steps", 2),)), work_dir, 0)
    text = write_tables(work_dir)
    assert text.count("| 0.5 | 0.500 | 1,200 | 1 |") == 2
    assert text.index("`steps=1`") < text.index("`steps=2`")
    append_record(work_dir, {"format": 2})
    with pytest.raises(MmfishError, match="format"):
        write_tables(work_dir)


def test_concurrent_job_in_same_work_dir_is_refused(tmp_path):
    with guard_directory(tmp_path), pytest.raises(MmfishError, match="Another run"):
        running.execute_runs([], tmp_path, 0)


def test_measure_cost_of_known_layer():
    layer = torch.nn.Conv2d(3, 8, 3, padding=1)
    layer.test_step = layer.forward
    cost = measure_cost(layer, torch.zeros(1, 3, 10, 10))
    assert cost["parameters"] == 8 * 27 + 8
    assert cost["GFLOPs"] == pytest.approx(2 * 8 * 27 * 100 / 1e9)


def test_tool_trains_and_continues_after_failed_row(run_tool, tmp_path):
    write_demo_set(tmp_path / "fish", "top", train=3, val=1)
    (tmp_path / "table.yml").write_text(
        f"title: T\nconfig: {CONFIGS / 'dilated_unet.py'}\nmetrics: [accuracy, parameters]\n"
        "options: {model.channels: 2, train_dataloader.dataset.prior.photo_side: 64,\n"
        "  train_dataloader.dataset.pipeline.0.size: [64, 64]}\n"
        "rows: [{name: Broken, options: {model.chanels: 2}}, {name: Valid}]"
    )
    work_dir = "--work-dir", tmp_path / "work"
    flags = "--jobs", 0, "--seeds", 1, "--steps", 2, "--cfg-options", f"labels={tmp_path / 'fish'}"
    with pytest.raises(SystemExit, match="Runs failed: 1"):
        run_tool("table.py", tmp_path, *work_dir, *flags)
    broken, valid = read_records(tmp_path / "work")
    assert "chanels" in broken["error"]
    assert valid["steps"] == 2
    assert 0 < valid["metrics"]["fish/accuracy"] <= 1
    assert f"{valid['metrics']['parameters']:,} | 2 | 1 |" in write_tables(tmp_path / "work")

    # A run that was killed after its last checkpoint is tested without retraining.
    [checkpoint] = (tmp_path / "work").glob("runs/*/iter_2.pth")
    modification_time = checkpoint.stat().st_mtime_ns
    (tmp_path / "work" / "results.jsonl").write_text(json.dumps(broken))
    with pytest.raises(SystemExit):
        run_tool("table.py", tmp_path, *work_dir, *flags)
    resumed = read_records(tmp_path / "work")[-1]
    assert resumed["metrics"]["fish/accuracy"] == valid["metrics"]["fish/accuracy"]
    assert checkpoint.stat().st_mtime_ns == modification_time
