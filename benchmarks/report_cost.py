"""Time, peak memory and page size of `mmfish report`, on generated results of a given length."""

import argparse
import math
import random
import tempfile
from pathlib import Path

from shell_cost import measure_command

FISH_COUNT, FPS = 20, 25
HEADERS = {
    "rows": "image,frame,time_s,track_id,species,score,x_px,y_px,x_mm,y_mm,angle_deg,length_px,"
    "length_mm,speed_px_s,speed_bl_s,speed_mm_s,turn_deg_s,bend_deg,tail_beat_hz,flags,"
    + ",".join(f"{p}_x_px,{p}_y_px,{p}_visible" for p in ("head", "body", "tail")),
    "group": "image,frame,time_s,count,polarisation,nearest_neighbour_bl",
}


def write_tracks(path: Path, count: int) -> None:
    """Write `count` rows in `track`'s format: circling fish whose ids change every 1,000 frames."""
    noise = random.Random(0).random
    with path.open("w") as rows, Path(f"{path}.group.csv").open("w") as group:
        print(HEADERS["rows"], file=rows)
        print(HEADERS["group"], file=group)
        for frame in range(count // FISH_COUNT):
            frame_cells = f"recordings/tank.mp4,{frame},{frame / FPS}"
            print(f"{frame_cells},{FISH_COUNT},{noise():.4f},{2 + noise():.4f}", file=group)
            for fish in range(FISH_COUNT):
                angle, radius = frame / (90 + fish) + fish, 100 + 20 * fish
                x, y = 960 + 1.7 * radius * math.cos(angle), 540 + radius * math.sin(angle)
                length, speed, position = 60 + fish + noise(), 1 + noise(), f"{x:.2f},{y:.2f}"
                flags = "bent" if noise() < 0.2 else ""
                cells = (
                    f"{frame_cells},{frame // 1000 * FISH_COUNT + fish + 1},"
                    f"fish,0.99,{position},{position},90.5,"
                    f"{length:.2f},{length:.2f},{speed * length:.2f},{speed:.4f},"
                    f"{speed * length:.2f},12.5,3.25,{2 * speed:.4f},{flags}"
                )
                print(cells + f",{position},1" * 3, file=rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    for count in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as temporary:
            table, page = Path(temporary, "tracks.csv"), Path(temporary, "report.html")
            write_tracks(table, count)
            cost = measure_command("report", table, "--out", page)
            print(
                f"{count:>9,} rows ({table.stat().st_size / 1e6:.0f} MB): "
                f"{cost.cpu_seconds:.1f} CPU s, {cost.megabytes:.0f} MB, "
                f"a page of {page.stat().st_size / 1e6:.2f} MB"
            )
