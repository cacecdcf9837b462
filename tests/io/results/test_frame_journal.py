import math
from pathlib import Path

import numpy as np
import pytest

from mmfish.errors import MmfishError
from mmfish.io.results.frame_journal import Journal, JournalEntry, read_job
from mmfish.structures import Fish, Problem

JOB = {"model": "abc", "settings": (0.5, None)}


def make_entry(index):
    rng = np.random.default_rng(index)
    outlines = [[rng.random((4, 2)), rng.random((3, 2))], None, [rng.random((5, 2))]]
    fish = Fish.create(rng.random((3, 2, 2)), outlines=outlines, scores=rng.random(3))
    position = Path("a.mp4"), index + 1, index, index / 30, (64, 48)
    return JournalEntry(*position, fish, video_index=index, cursor=(0, index, 1), data=[math.nan])


def test_entries_and_problems_round_trip(tmp_path):
    entry, problem = make_entry(3), Problem("b.jpg is damaged.", "unreadable_image", Path("b.jpg"))
    list(Journal(tmp_path / "out.resume", JOB).record_items([entry, problem]))
    replayed, replayed_problem = Journal(tmp_path / "out.resume", JOB).replay_items()
    assert repr(replayed) == repr(entry)
    assert (replayed.fish.keypoints == entry.fish.keypoints).all()
    assert (replayed.fish.outlines[0][1] == entry.fish.outlines[0][1]).all()
    assert (replayed_problem, vars(replayed_problem)) == (problem, vars(problem))


def test_journal_resumes_from_every_truncation(tmp_path):
    path = tmp_path / "out.resume"
    items = [Problem("first"), make_entry(0), Problem("second"), make_entry(1), Problem("third")]

    def process_frames(last_entry):
        return items[2 * last_entry.index + 2 :] if last_entry else items

    expected = repr(list(Journal(path, JOB).resume_job(process_frames)))
    content = path.read_bytes()
    for size in [*range(0, len(content), 37), len(content)]:
        path.write_bytes(content[:size])
        assert repr(list(Journal(path, JOB).resume_job(process_frames))) == expected
        assert path.read_bytes() == content


def test_other_job_is_refused_or_discarded(tmp_path):
    path, other_job = tmp_path / "out.resume", JOB | {"model": "xyz"}
    list(Journal(path, JOB).record_items([make_entry(0)]))
    with pytest.raises(MmfishError, match=r"unfinished run .*\(model\)"):
        Journal(path, other_job)
    assert not Journal(path, other_job, overwrite=True).is_resumed
    assert not Journal(path, JOB, restart=True).is_resumed
    assert Journal(path, JOB, overwrite=True).is_resumed


def test_format_1_journal_is_replayed_and_extended(format_1):
    path = format_1 / "unfinished.resume"
    items = list(
        Journal(path, read_job(path)).resume_job(lambda last: [make_entry(last.index + 1)])
    )
    assert [item.index for item in items] == [0, 1, 2, 3, 4]
    assert (items[0].path, items[0].features.shape) == (Path("frames/1.jpg"), (3, 42))
    assert (items[0].fish.keypoints < items[0].size).all()
    assert repr(list(Journal(path, read_job(path)).replay_items())) == repr(items)
