"""Times of the tracks page of `mmfish review`, on a result that is repeated to a given duration.

python benchmarks/review_tracks_speed.py TRACKS.csv [--minutes 60] [--actions 600] [--update]

An action is timed as an HTTP request to a server in this process. --update also times the
rewriting of the result's files.
"""

import argparse
import json
import math
import tempfile
import threading
import time
from collections import defaultdict
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pandas as pd

from mmfish.annotation.server import PageServer
from mmfish.annotation.tracks.session import TrackSession
from mmfish.annotation.tracks.store import ReviewStore
from mmfish.io.results.metadata import guard_result, write_metadata
from mmfish.tracking.stored import read_tracks


def repeat_result(source: Path, minutes: float, path: Path) -> None:
    """Write the rows and group tables of `source` repeatedly, with continuing frames and times."""
    stored = read_tracks(source)
    frame_count = stored.frames["frame"].max() + 1
    seconds = stored.frames["time_s"].diff().median() * frame_count
    names = {"rows": path.name, "group": f"{path.name}.group.csv"}
    with guard_result([path], "track") as guard:
        for table, name in zip((stored.rows, stored.frames), names.values(), strict=True):
            # Formatting the other columns once makes this much faster than `to_csv`.
            others = table.drop(columns=["frame", "time_s"]).to_csv(index=False).splitlines()
            with guard.replace_file(path.with_name(name)) as scratch, scratch.open("w") as file:
                print("frame,time_s", others[0], sep=",", file=file)
                for index in range(math.ceil(60 * minutes / seconds)):
                    frames = (table["frame"] + index * frame_count).tolist()
                    times = (table["time_s"] + index * seconds).tolist()
                    file.writelines(map("{},{:.6f},{}\n".format, frames, times, others[1:]))
        stored.metadata.tables = names
        write_metadata(guard, stored.metadata)


def time_actions(session: TrackSession, count: int) -> pd.DataFrame:
    server, random = PageServer(session.create_page()), np.random.default_rng(0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    crossings, times = session.crossings, defaultdict(list)

    def send_action(action: str, tracks: list[int], frame: int, crossing: int = 0) -> None:
        request = {"tab": "", "revision": session.log.last_step, "crossing": crossing}
        body = json.dumps(request | {"action": action, "tracks": tracks, "frame": frame})
        start = time.perf_counter(), time.process_time()
        connection = HTTPConnection("127.0.0.1", server.server_port)
        connection.request("POST", "/api/action", body, {"X-Token": server.token})
        response = connection.getresponse()
        response.read()
        if response.status == 200:
            times[action, "wall"].append(time.perf_counter() - start[0])
            times[action, "cpu"].append(time.process_time() - start[1])

    spans = session.identities.spans
    for _ in range(count // 6):
        pair = random.choice(list(spans), 2, replace=False).tolist()
        frame = int(random.integers(*spans[pair[0]], endpoint=True))
        send_action("swap", pair, frame)
        send_action("split", pair[:1], frame)
        send_action("merge", [pair[0], max(spans)], frame)
        send_action("delete", pair[:1], frame)
        send_action("undo", [], frame)
        if len(unreviewed := crossings.list_unreviewed()):
            send_action("confirm", [], frame, int(random.choice(unreviewed)))
    milliseconds = pd.DataFrame({key: 1000 * pd.Series(values) for key, values in times.items()})
    return milliseconds.describe(percentiles=[0.5, 0.99]).T[["count", "50%", "99%", "max"]].round(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--actions", type=int, default=600)
    parser.add_argument("--update", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        repeat_result(arguments.result, arguments.minutes, path := Path(directory, "tracks.csv"))
        start = time.process_time()
        session = TrackSession(ReviewStore(path))
        print(
            f"{len(session.store.detections):,} detections, {len(session.crossings.rows):,} "
            f"doubtful links, opened in {time.process_time() - start:.1f} s of CPU. Actions in ms:"
        )
        print(time_actions(session, arguments.actions))
        if arguments.update:
            start = time.process_time()
            session.store.update_result()
            print(f"Files updated in {time.process_time() - start:.0f} s of CPU.")
        session.log.close()


if __name__ == "__main__":
    main()
