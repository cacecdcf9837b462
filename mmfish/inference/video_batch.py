"""Runs `predict`, `measure` or `track` on each of many videos, and combines the results."""

from __future__ import annotations

import hashlib
import logging
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from mmfish.errors import MmfishError
from mmfish.inference.model import Model
from mmfish.inference.model_directory import ModelDirectory
from mmfish.inference.video_task import TaskOutcome, VideoTask
from mmfish.inference.workers import count_usable_cores
from mmfish.io.files import VIDEO_SUFFIXES, escape_invalid_utf8, get_file_version, to_path_list
from mmfish.io.frame_source import FrameSource
from mmfish.io.jobs import claim_job
from mmfish.io.media.sequences import VideoSequence
from mmfish.io.output_guard import (
    OVERWRITE_HINT,
    OutputGuard,
    check_outside_inputs,
    compute_checksum,
)
from mmfish.io.results.combined import PartialResult, write_combined_result
from mmfish.io.results.metadata import Command, ResultMetadata, find_metadata, guard_result
from mmfish.io.results.writer import get_journal_path
from mmfish.io.video_tree import RESULTS_SUFFIX, TreeVideo, is_video_tree, list_video_tree
from mmfish.progress import ProgressCallback, redirect_progress, show_progress
from mmfish.serialization import encode_json
from mmfish.structures import Problem

logger = logging.getLogger(__name__)

IMAGES_DIRECTORY = Path("_images")  # holds the result of the still images
JOB_FILE = ".mmfish.job"  # the settings of an unfinished batch
_EXECUTION_OPTIONS = ("overwrite", "restart", "runtime")  # they do not change a finished result
Options = dict[str, Any]


@dataclass
class BatchResult:
    metadata: ResultMetadata
    tables: dict[str, Path]  # by their role in `metadata.tables`; empty without an output
    resumed: bool  # whether an earlier run had finished some of the videos
    buffers: dict[str, bytearray]  # the content of the tables, if there is no output


def is_video_batch(
    inputs: str | Path | int | Sequence[str | Path], scheduler: str | None = None
) -> bool:
    """Return whether `inputs` are for `run_video_batch`. With `scheduler`, they must be."""
    paths = to_path_list(str(inputs) if isinstance(inputs, int) else inputs)
    if is_video_tree(paths):
        return True
    if scheduler and not (len(paths) == 1 and paths[0].suffix.lower() in VIDEO_SUFFIXES):
        raise MmfishError("scheduler (--scheduler) needs videos, or directories that hold videos.")
    return bool(scheduler)


def run_video_batch(
    command: Callable[..., object],
    arguments: Mapping[str, Any],
    input_parameter: str,
    file_options: Sequence[str] = (),
    get_input_options: Callable[[Sequence[Path]], Options] = lambda _: {},
) -> BatchResult:
    """Call `command` for each unfinished video, and write the combined result.

    Args:
        command: `predict`, `measure` or `track`.
        arguments: All its arguments by name, with `model`, `out`, `workers` and `scheduler`.
        input_parameter: The name of the argument that holds the videos.
        file_options: The names of the arguments that may be paths of input files. "{site}" in
            such a path stands for the site of each video.
        get_input_options: Returns the arguments that are particular to the given input files.
    """
    options, name = dict(arguments), cast(Command, command.__name__)
    inputs, out = to_path_list(options.pop(input_parameter)), options.pop("out")
    worker_count, scheduler = options.pop("workers"), options.pop("scheduler")
    if worker_count is not None and (scheduler or worker_count < 1):
        raise MmfishError("Pass either workers (--workers) of 1 or more, or scheduler.")
    if scheduler and not out:
        raise MmfishError("scheduler needs out, in a directory that the workers share.")
    model = options["model"]
    if not isinstance(model, str | Path) and not scheduler:
        worker_count = worker_count or 1  # it is loaded already, or is large and zero-shot
    model_directory = _resolve_model(options, is_shared=worker_count == 1)
    videos, images = list_video_tree(inputs)
    if images and name == "track":
        logger.warning("Skipped %d image(s) beside the videos, such as %s.", len(images), images[0])
        images = []
    if options.get("draw"):
        check_outside_inputs(Path(options["draw"]), inputs)

    with ExitStack() as stack:
        scratch_directory = None if out else stack.enter_context(tempfile.TemporaryDirectory())
        outputs = to_path_list(out or Path(str(scratch_directory), "result.csv"))
        outputs.sort(key=lambda path: path.suffix.lower() != ".csv")
        if name == "track" and outputs[0].suffix.lower() != ".csv":
            raise MmfishError(f"{outputs[0]}: the tracks of many videos also need a .csv output.")
        directory = outputs[0].with_name(outputs[0].name + RESULTS_SUFFIX).absolute()
        settings = {"command": name, "model": model_directory and model_directory.checksums}

        def create_task(video: TreeVideo | None) -> VideoTask:
            paths = [video.path] if video else images
            relative_path = video.relative_path if video else IMAGES_DIRECTORY
            values = options | get_input_options(paths)
            job = _describe_job(values, settings)
            for key in file_options:
                if isinstance(values[key], str | Path):
                    path = Path(str(values[key]).replace("{site}", video.site if video else ""))
                    values[key], job[key] = (
                        path.absolute(),
                        path.is_file() and compute_checksum(path),
                    )
            if values.get("draw"):
                values["draw"] = Path(values["draw"], relative_path).absolute()
            own_outputs = [directory / relative_path / path.name for path in outputs]
            job["outputs"] = sorted(escape_invalid_utf8(path.name) for path in outputs)
            with suppress(OSError):  # the command reports an unreadable input
                source = VideoSequence(video.path) if video else FrameSource(images)
                job["input"] = source.compute_signature()
            values[input_parameter] = (
                video.path.absolute() if video else [*map(Path.absolute, images)]
            )
            values["out"] = own_outputs if len(outputs) > 1 else own_outputs[0]
            digest = hashlib.sha256(encode_json(job, sort_keys=True)).hexdigest().encode()
            return VideoTask(command, values, own_outputs[0], digest, video)

        tasks = [*map(create_task, [None, *videos] if images else videos)]
        calls = [options, *(task.arguments for task in tasks)]
        files = [call[key] for call in calls for key in ("model", *file_options)]
        protected = [*images, *(file for file in files if isinstance(file, str | Path))]
        overwrite = options["overwrite"]
        guard = stack.enter_context(
            guard_result(outputs[:1], name, inputs=protected, overwrite=overwrite)
        )
        if (
            not overwrite
            and guard.path.exists()
            and getattr(find_metadata(guard.path), "live", False)
        ):
            raise MmfishError(f"{guard.path} holds a camera's tracks. {OVERWRITE_HINT}")
        job = _describe_job(options, settings)
        claim_job(
            directory / JOB_FILE,
            job,
            guard.path,
            overwrite=overwrite or options.get("restart", False),
        )
        stack.callback(_remove_if_unused, directory)
        if overwrite:
            get_journal_path(guard.path).unlink(missing_ok=True)
        pending = [task for task in tasks if task.read_finished_metadata() is None]
        if finished_count := len(tasks) - len(pending):
            logger.info("Keeping %d finished result(s) in %s", finished_count, directory)
        try:
            errors = _run_pending_tasks(pending, worker_count, scheduler)
        except BaseException:
            with suppress(MmfishError, OSError):  # the first error is the one to report
                _combine_results(guard, tasks, inputs, images, None)
            raise
        (directory / JOB_FILE).unlink()
        metadata = _combine_results(guard, tasks, inputs, images, errors)
        tables = {role: guard.path.with_name(file) for role, file in metadata.tables.items()}
        if out:
            return BatchResult(metadata, tables, finished_count > 0, {})
        buffers = {role: bytearray(path.read_bytes()) for role, path in tables.items()}
        return BatchResult(metadata, {}, False, buffers)


def _remove_if_unused(directory: Path) -> None:
    """Remove the directory of a batch that saved no work, so that any other batch may follow."""
    if all(path.name == JOB_FILE or path.is_dir() for path in directory.rglob("*")):
        shutil.rmtree(directory, ignore_errors=True)


def _resolve_model(options: Options, is_shared: bool) -> ModelDirectory | None:
    """Replace the model in `options` by its absolute path, unless it `is_shared` and loaded."""
    model = options["model"]
    if model is None:
        return None
    is_loaded = isinstance(model, Model)
    directory = model.directory if is_loaded else ModelDirectory.open(Path(model))
    if not (is_loaded and is_shared):
        options["model"] = directory.path.absolute()
    return directory


def _describe_job(options: Options, settings: Options) -> Options:
    """Return the options that determine a result. Unset ones are omitted, so more can be added."""
    job: Options = {}
    for key, value in options.items():
        if isinstance(value, str | Path):
            job[key] = escape_invalid_utf8(value)
        elif value is not None and value is not False:
            job[key] = [*value.values()] if isinstance(value, Mapping) else value  # without paths
    return {key: job[key] for key in job if key not in _EXECUTION_OPTIONS} | settings


def _run_pending_tasks(
    tasks: Sequence[VideoTask], worker_count: int | None, scheduler: str | None
) -> dict[Path, str]:
    """Run `tasks`, log each kind of warning once, and return the errors by `VideoTask.path`."""
    errors, done_count = {}, 0
    warnings: dict[str, dict[str, str]] = defaultdict(dict)  # by kind, then by task name
    with show_progress("Videos") as report_total:

        def report_progress(fraction: float | None, status: str) -> None:
            progress = (done_count + (fraction or 0) * (len(tasks) == 1)) / len(tasks)
            report_total(progress, f"{done_count} of {len(tasks)} done. {status}")

        with closing(_iter_outcomes(tasks, worker_count, scheduler, report_progress)) as outcomes:
            for task, outcome in outcomes:
                done_count += 1
                report_progress(None, "")
                if outcome.error:
                    errors[task.path] = outcome.error
                for warning in outcome.warnings:  # those of one kind differ only in numbers
                    warnings[re.sub(r"\d+", "", warning)].setdefault(task.name, warning)
    for messages in warnings.values():
        others = f", and similarly {len(messages) - 1} more" if len(messages) > 1 else ""
        logger.warning("%s%s: %s", min(messages), others, messages[min(messages)])
    return errors


def _iter_outcomes(
    tasks: Sequence[VideoTask],
    worker_count: int | None,
    scheduler: str | None,
    report_progress: ProgressCallback,
) -> Generator[tuple[VideoTask, TaskOutcome], None, None]:
    """Spread the videos over workers. What one process would do alone runs here, on all cores."""
    remote_tasks = [task for task in tasks if task.video]
    worker_count = min(worker_count or count_usable_cores(), len(remote_tasks))
    if not scheduler and worker_count == 1:
        remote_tasks = []
    if remote_tasks:
        from mmfish.inference.cluster import run_tasks

        # The largest video starts first, so that the workers end together.
        remote_tasks.sort(
            key=lambda task: get_file_version(Path(task.name)) or (0, 0), reverse=True
        )
        calls = [task.run_command for task in remote_tasks]
        killed = TaskOutcome("Its worker died repeatedly. The cause may be a lack of memory.")
        with closing(run_tasks(calls, worker_count, scheduler, report_progress)) as results:
            for index, outcome in results:
                yield remote_tasks[index], outcome or killed
    root_logger = logging.getLogger("mmfish")
    for task in (task for task in tasks if not (task.video and remote_tasks)):
        previous_state = root_logger.handlers, root_logger.propagate
        root_logger.handlers, root_logger.propagate = [], False  # the outcome has the warnings
        try:
            with redirect_progress(report_progress):
                outcome = task.run_command()
        finally:
            root_logger.handlers, root_logger.propagate = previous_state
        yield task, outcome


def _combine_results(
    guard: OutputGuard,
    tasks: Sequence[VideoTask],
    inputs: Sequence[Path],
    images: Sequence[Path],
    errors: Mapping[Path, str] | None,
) -> ResultMetadata:
    """Combine the finished results. `errors` is None if the batch was interrupted."""
    parts, problems = [], []
    for task in tasks:
        metadata = task.read_finished_metadata()
        if metadata:
            parts.append(
                PartialResult(task.path, metadata, task.video, [] if task.video else images)
            )
            messages = metadata.problems
        else:
            missing = f"{task.path} is missing. The workers must share its file system."
            messages = [] if errors is None else [errors.get(task.path, missing)]
        for message in messages:
            path = task.video.path if task.video else None
            if path and escape_invalid_utf8(path) not in escape_invalid_utf8(message):
                message = f"{path}: {message}"
            problems.append(Problem(message, "unreadable_input", path))
    if not parts:
        raise MmfishError(next(iter(problems), "The inputs have no frames."))
    return write_combined_result(guard, parts, inputs, problems, errors is not None)
