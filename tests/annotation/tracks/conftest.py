import shutil

import numpy as np
import pytest

from mmfish.annotation.tracks.session import ActionRequest, SnapshotRequest, TrackSession
from mmfish.annotation.tracks.store import ReviewStore
from mmfish.apis.track import track
from mmfish.tracking.stored import read_tracks, rewrite_tracks

from ..editor import FRAME_COUNT, write_clip_labels, write_video


@pytest.fixture(scope="session")
def tracked_directory(tmp_path_factory):
    """Fish 0 and 1 exchange ids at their crossing, and fish 2 changes from id 3 to 4 in a gap."""
    directory = tmp_path_factory.mktemp("tracked")
    track_ids = np.tile([1, 2, 3], (FRAME_COUNT, 1))
    track_ids[21:, :2], track_ids[10:13, 2], track_ids[13:, 2] = (2, 1), -1, 4
    labels = write_clip_labels(directory, track_ids)
    outputs = [directory / "result" / name for name in ("tracks.csv", "tracks.txt")]
    track(None, labels, outputs, fps=30, keep_ids=True)
    stored = read_tracks(outputs[0])
    is_doubtful = stored.rows.eval(
        "(frame == 21 and track_id < 3) or (frame == 35 and track_id == 4)"
    )
    rewrite_tracks(stored, stored.rows.assign(link_confidence=np.where(is_doubtful, 0.4, np.nan)))
    write_video(directory / "tank.mp4")
    return directory


@pytest.fixture
def result(tracked_directory, tmp_path):
    return shutil.copytree(tracked_directory / "result", tmp_path / "result") / "tracks.csv"


class Tab:
    """Sends requests as one browser tab does."""

    def __init__(self, session, name="first"):
        self.session, self.name = session, name
        self.refresh()

    def refresh(self):
        self.snapshot = self.session.get_snapshot(SnapshotRequest(self.name, 0))

    def send_action(self, action, *tracks, frame=0, crossing=None):
        revision = self.snapshot["revision"]
        request = ActionRequest(self.name, frame, action, revision, list(tracks), crossing)
        self.snapshot = self.session.apply_action(request)


@pytest.fixture
def open_tab():
    """Opens a tab on a session, or on a new session for a result."""
    sessions = []

    def create_tab(target, name="first"):
        if not isinstance(target, TrackSession):
            sessions.append(target := TrackSession(ReviewStore(target)))
        return Tab(target, name)

    yield create_tab
    for session in sessions:
        session.log.close()
