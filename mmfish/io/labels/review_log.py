"""The review database: an append-only SQLite log that survives a kill and concurrent writers.

Each step sets the values of some keys. Replaying the steps in order gives the current state.
An undo or redo step holds the number of the step that it reverts. In format 1 it holds null, and
reverts the latest one.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from mmfish.errors import MmfishError
from mmfish.io.files import REVIEW_LOG
from mmfish.serialization import encode_json

FORMAT_VERSION = 2
UNDO, REDO = "undo", "redo"
_LOCK_TIMEOUT_SECONDS = 30  # far longer than one transaction of another server
_CREATE_TABLE = (
    "CREATE TABLE log (step INTEGER, action TEXT, key TEXT, value BLOB, UNIQUE (step, key))"
)


@dataclass
class Step:
    number: int
    action: str
    before: dict[str, bytes | None]
    after: dict[str, bytes | None]
    revision: int  # the step that last applied or reverted this one


class ReviewLog:
    """Values stay JSON-encoded until `get_value`, because later steps replace most of them."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / REVIEW_LOG
        self.values: dict[str, bytes] = {}
        self.revisions: dict[str, int] = {}  # the step that last set each key, the latest last
        self.undo_stack: list[Step] = []
        self.redo_stack: list[Step] = []
        self.last_step = 0
        self._step_tabs: dict[int, str] = {}  # the browser tab that appended each step
        self._opening_steps: dict[str, int] = {}  # `last_step` at the first request of each tab
        with self._translate_errors():
            self._database = sqlite3.connect(
                self.path,
                timeout=_LOCK_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )

    def close(self) -> None:
        self._database.close()

    def get_value(self, key: str) -> Any:
        """Return the decoded value of `key`, or None if it is not set."""
        return msgspec.json.decode(self.values[key]) if key in self.values else None

    def list_changed_keys(self, step: int) -> list[str]:
        """Return the keys that were set after `step`, the latest last."""
        return [*takewhile(lambda key: self.revisions[key] > step, reversed(self.revisions))][::-1]

    def replay_new_steps(self) -> None:
        """Apply the steps after `last_step`, including those of other processes."""
        with self._translate_errors():
            if not self._has_table():
                return
            query = "SELECT step, action, key, value FROM log WHERE step > ? ORDER BY step"
            rows = self._database.execute(query, [self.last_step]).fetchall()
        steps: dict[tuple[int, str], dict[str, bytes | None]] = {}
        for step, action, key, value in rows:
            steps.setdefault((step, action), {})[key] = value
        for (self.last_step, action), changes in steps.items():
            self._replay_step(action, changes)

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        """Hold the write lock. A step from `append_step` is committed when the block ends."""
        with self._translate_errors(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            if not self._has_table():
                self._database.execute(_CREATE_TABLE)
                self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self.replay_new_steps()
            yield
        self.replay_new_steps()

    def append_step(self, action: str, changes: Mapping[str, Any], tab: str = "") -> None:
        """Insert one step that sets each key of `changes`. Call it inside `open_transaction`."""
        rows = [(self.last_step + 1, action, k, encode_json(v)) for k, v in changes.items()]
        self._database.executemany("INSERT INTO log VALUES (?, ?, ?, ?)", rows)
        self._database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        self._step_tabs[self.last_step + 1] = tab

    def find_step(self, direction: str, tab: str) -> Step | None:
        """Return the step that `tab` would undo or redo: its own, or one from before it opened."""
        opening_step = self._opening_steps.setdefault(tab, self.last_step)
        for step in reversed(self.undo_stack if direction == UNDO else self.redo_stack):
            if step.revision <= opening_step or self._step_tabs.get(step.revision) == tab:
                return step
        return None

    def revert_step(self, direction: str, tab: str) -> Step:
        """Undo or redo the result of `find_step`. Call it inside `open_transaction`."""
        step = self.find_step(direction, tab)
        if step is None:
            raise MmfishError(f"There is nothing to {direction}.")
        expected = step.after if direction == UNDO else step.before
        if any(self.values.get(key) != value for key, value in expected.items()):
            raise MmfishError(f"Cannot {direction} that, because another tab has changed it since.")
        self.append_step(direction, {"": step.number}, tab)
        return step

    def _replay_step(self, action: str, changes: dict[str, bytes | None]) -> None:
        if action in (UNDO, REDO):
            stacks = self.undo_stack, self.redo_stack
            source, target = stacks if action == UNDO else stacks[::-1]
            number, index = msgspec.json.decode(changes[""] or b"null"), -1
            while number not in (None, source[index].number):
                index -= 1
            target.append(step := source.pop(index))
            step.revision = self.last_step
            changes = step.before if action == UNDO else step.after
        else:
            before = {key: self.values.get(key) for key in changes}
            self.undo_stack.append(Step(self.last_step, action, before, changes, self.last_step))
            self.redo_stack.clear()
        for key, value in changes.items():
            self.revisions.pop(key, None)
            self.revisions[key] = self.last_step
            if value is None:
                del self.values[key]
            else:
                self.values[key] = value

    def _has_table(self) -> bool:
        [version] = self._database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise MmfishError(f"{self.path} is a review of format {version}. Upgrade mmfish.")
        return version > 0

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise MmfishError(f"Cannot use the review {self.path}: {error}.") from error
