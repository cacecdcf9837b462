"""Updates the files of a result in the background while its identities are corrected."""

from __future__ import annotations

import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from mmfish.annotation.tracks.store import ReviewStore

IDLE_SECONDS = 2.0  # an update starts after this long without an action


class BackgroundUpdater:
    """Runs each update in a process, because in a thread its Python loops would delay actions.

    Attributes:
        written_step: The last step of the review log that the tables include.
        problem: Why the last update failed. It is repeated after the next action.
    """

    def __init__(self, store: ReviewStore, get_last_step: Callable[[], int]) -> None:
        self._store, self._get_last_step = store, get_last_step
        self.written_step = store.read_written_step()
        self.problem: str | None = None
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_updates, daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *exception: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def _run_updates(self) -> None:
        attempted_step, step = self.written_step, self._get_last_step()
        while not self._stop_event.wait(IDLE_SECONDS):
            previous_step, step = step, self._get_last_step()
            if step == previous_step != attempted_step:
                attempted_step, store = step, self._store
                process = subprocess.run(
                    [
                        sys.executable,
                        "-m",
                        ReviewStore.__module__,
                        store.path,
                        store.directory,
                        store.source,
                    ],
                    cwd=Path(__file__).parents[3],  # so that `-m` imports this copy of mmfish
                    capture_output=True,
                    text=True,
                    errors="replace",
                )
                if process.returncode:
                    lines = process.stderr.splitlines() or [f"Exit status {process.returncode}."]
                    self.problem = lines[-1]
                else:
                    self.written_step, self.problem = step, None
