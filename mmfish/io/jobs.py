"""The check that an unfinished run is resumed only by the job that started it."""

from pathlib import Path

import msgspec

from mmfish.errors import MmfishError
from mmfish.io.atomic import write_atomically
from mmfish.io.text import read_json
from mmfish.serialization import encode_json


def match_job(stored: object, job: object, output: Path, *, overwrite: bool = False) -> bool:
    """Return whether `job` can resume the run that `stored` describes.

    Args:
        stored: The description that the earlier run saved.
        job: The inputs and settings that determine the result. Both are compared as JSON.
        output: The file or directory of the run, for the error message.
        overwrite: Return False for a different job, instead of raising MmfishError.
    """
    stored, job = msgspec.json.decode(encode_json([stored, job]))
    if stored == job or overwrite:
        return stored == job
    differences = "inputs or settings"
    if isinstance(stored, dict) and isinstance(job, dict) and stored.keys() == job.keys():
        differences += f" ({', '.join(key for key in job if stored[key] != job[key])})"
    raise MmfishError(
        f"{output} has an unfinished run with different {differences}. Repeat that command to "
        "finish it, or pass overwrite=True (--overwrite) to discard it."
    )


def claim_job(
    job_path: Path, job: object, output: Path, *, overwrite: bool = False, has_progress: bool = True
) -> bool:
    """Compare `job` with the one in `job_path` by `match_job`, and store it if the run is new.

    Args:
        has_progress: Whether the earlier run saved any work. If not, any job may replace it.

    Returns:
        True to resume. False if the caller must discard the saved work.
    """
    has_run = has_progress and job_path.is_file()
    if has_run and match_job(read_json(job_path), job, output, overwrite=overwrite):
        return True
    with write_atomically(job_path) as scratch_path:
        scratch_path.write_bytes(encode_json(job, indent=True))
    return False
