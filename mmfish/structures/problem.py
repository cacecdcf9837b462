"""The record of an input, or a part of one, that could not be used."""

from __future__ import annotations

from pathlib import Path


class Problem(str):
    """A complete message that names the file and the cause, with fields for programs.

    It is a string, so a list of problems can be printed, joined and searched directly.

    Args:
        message: The text for the user.
        kind: A stable identifier of the cause, such as "missing_image".
        path: The file concerned, if there is one.
    """

    kind: str
    path: Path | None

    def __new__(cls, message: str, kind: str = "bad_record", path: Path | None = None) -> Problem:
        problem = super().__new__(cls, message)
        problem.kind, problem.path = kind, path
        return problem
