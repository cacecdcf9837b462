import errno
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from mmfish.errors import MmfishError
from mmfish.io.atomic import write_atomically
from mmfish.io.jobs import claim_job
from mmfish.io.output_guard import check_outside_inputs, guard_directory, guard_files


def write_output(path, content=b"result", **options):
    with guard_files([path], **options) as guard:
        guard.write_bytes(path, content)


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@contextmanager
def run_until_killed(path):
    """Run a process that has appended a row to `path` and is in the middle of replacing it."""
    script = """if True:
        import pathlib, sys
        from mmfish.io.output_guard import guard_files
        path = pathlib.Path(sys.argv[1])
        with guard_files([path]) as guard:
            guard.write_bytes(path, b"header,")
            guard.append_bytes(path, b"row")
            with guard.replace_file(path) as scratch_path:
                scratch_path.write_bytes(b"partial")
                print("ready", flush=True)
                input()
    """
    command = [sys.executable, "-c", script, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().strip() == b"ready"
            yield
        finally:
            process.kill()


def test_unchanged_output_is_replaced(tmp_path):
    write_output(tmp_path / "new" / "out.txt", b"first")
    write_output(tmp_path / "new" / "out.txt", b"second")
    assert (tmp_path / "new" / "out.txt").read_bytes() == b"second"
    assert list_names(tmp_path / "new") == [".out.txt.mmfish", "out.txt"]


@pytest.mark.parametrize(("was_written", "cause"), [(True, "was modified"), (False, "no record")])
def test_edited_or_foreign_file_needs_overwrite(tmp_path, was_written, cause):
    path = tmp_path / "out.txt"
    if was_written:
        write_output(path)
    path.write_bytes(b"edited")
    with pytest.raises(MmfishError, match=rf"out\.txt.*{cause}"):
        write_output(path)
    assert path.read_bytes() == b"edited"
    write_output(path, overwrite=True)
    assert path.read_bytes() == b"result"


def test_edit_during_the_run_is_kept(tmp_path):
    path = tmp_path / "out.txt"
    with guard_files([path]) as guard:
        guard.write_bytes(path, b"header")
        path.write_bytes(b"header and an edit")
        with pytest.raises(MmfishError, match="modified"):
            guard.append_bytes(path, b"row")
        with pytest.raises(MmfishError, match="modified"):
            guard.write_bytes(path, b"other")
    assert path.read_bytes() == b"header and an edit"


@pytest.mark.parametrize("input_name", ["data/a.txt", "link.txt", "data/../data/a.txt", "data"])
def test_input_is_never_replaced(tmp_path, input_name):
    path = tmp_path / "data" / "a.txt"
    path.parent.mkdir()
    path.write_bytes(b"labels")
    os.link(path, tmp_path / "link.txt")
    with pytest.raises(MmfishError, match="input"):
        write_output(path, inputs=[None, tmp_path / input_name], overwrite=True)
    with guard_files([path], overwrite=True) as guard, pytest.raises(MmfishError, match="input"):
        guard.check_inputs([tmp_path / input_name])
    assert path.read_bytes() == b"labels"


def test_own_output_in_an_input_directory_is_replaced(tmp_path):
    for content in (b"first", b"second"):
        write_output(tmp_path / "out.txt", content, inputs=[tmp_path])
    assert (tmp_path / "out.txt").read_bytes() == b"second"


def test_second_run_is_refused_until_the_first_is_killed(tmp_path):
    path = tmp_path / "out.txt"
    with run_until_killed(path), pytest.raises(MmfishError, match="Another run is writing"):
        write_output(path, overwrite=True)
    assert path.read_bytes() == b"header,row"
    assert list(tmp_path.glob(".mmfish-*"))
    write_output(path)
    assert list_names(tmp_path) == [".out.txt.mmfish", "out.txt"]


def test_edit_of_a_killed_run_is_kept(tmp_path):
    path = tmp_path / "out.txt"
    with run_until_killed(path):
        pass
    path.write_bytes(b"header,row,added")
    with pytest.raises(MmfishError, match="was modified"):
        write_output(path)


def test_full_disk_names_the_output_and_keeps_its_content(tmp_path):
    path = tmp_path / "out.txt"
    write_output(path)
    with (
        pytest.raises(MmfishError) as caught,
        guard_files([path]) as guard,
        guard.replace_file(path) as scratch_path,
        write_atomically(scratch_path),
    ):
        raise OSError(errno.ENOSPC, "full")
    assert str(caught.value) == f"Cannot write {path}: {os.strerror(errno.ENOSPC)}."
    assert path.read_bytes() == b"result"


def test_failed_run_leaves_no_new_directory(tmp_path):
    with pytest.raises(KeyError), guard_files([tmp_path / "a" / "b" / "out.txt"]):
        raise KeyError
    with pytest.raises(KeyError), guard_directory(tmp_path / "c" / "d"):
        raise KeyError
    assert not list_names(tmp_path)


def test_directory_must_be_empty_or_resumable(tmp_path):
    (tmp_path / ".mmfish-stale").mkdir()
    with guard_directory(tmp_path):
        (tmp_path / "job.json").write_text("{}")
        with pytest.raises(MmfishError, match="Another run"), guard_directory(tmp_path):
            pass
    with pytest.raises(MmfishError, match="not empty"), guard_directory(tmp_path):
        pass
    for options in ({"resume_marker": "job.json"}, {"overwrite": True}):
        with guard_directory(tmp_path, **options):
            pass
    assert list_names(tmp_path) == ["job.json"]


def test_directory_is_kept_apart_from_inputs(tmp_path):
    options = {"inputs": [tmp_path / "labels.json"], "overwrite": True}
    with (
        pytest.raises(MmfishError, match="contains the input"),
        guard_directory(tmp_path, **options),
    ):
        pass
    with pytest.raises(MmfishError, match="inside the input"):
        check_outside_inputs(tmp_path / "new" / "drawn", [tmp_path])


def test_only_the_same_job_resumes(tmp_path):
    path, job = tmp_path / "job.json", {"labels": "abc", "sizes": (10, 20)}
    assert not claim_job(path, job, tmp_path)
    assert claim_job(path, job, tmp_path)
    other_job = job | {"labels": "xyz"}
    with pytest.raises(MmfishError, match=r"unfinished run .*\(labels\)"):
        claim_job(path, other_job, tmp_path)
    assert not claim_job(path, other_job, tmp_path, overwrite=True)
    assert claim_job(path, other_job, tmp_path)
    assert not claim_job(path, job, tmp_path, has_progress=False)


def test_drawing_directory_is_locked_and_keeps_other_files(tmp_path):
    photo = tmp_path / "drawn" / "photo.jpg"
    photo.parent.mkdir()
    photo.write_bytes(b"photo")
    with guard_files([tmp_path / "a.csv"]) as guard, guard_files([tmp_path / "b.csv"]) as other:
        guard.check_directory(photo.parent)
        with pytest.raises(MmfishError, match="Another run"):
            other.check_directory(photo.parent)
        guard.write_bytes(photo.with_name("drawing.jpg"), b"drawing")
        with pytest.raises(MmfishError, match="no record"):
            guard.write_bytes(photo, b"drawing")
    assert list_names(photo.parent) == ["drawing.jpg", "photo.jpg"]
    assert photo.read_bytes() == b"photo"
