"""The pointer actions that a scripted user needs on the review page, and the accuracy reached.

python benchmarks/review_effort.py DATA --out DIRECTORY [--frames 30] [--minutes 2]

DATA has train.json and val.json, with keypoints listed from the head to the tail. The user gets
evenly spaced training images without labels, and works in Chromium with the mouse and the keys.
The labels stand in for their eye. A click and a drag each count as one pointer action.
"""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright
from scipy.optimize import linear_sum_assignment

import mmfish
from mmfish.io.labels import read_labels
from mmfish.structures import Fish, LabelSet

TOLERANCE = 0.1  # head-to-tail lengths; the user moves a point that is farther from its label
MAX_MATCH_DISTANCE = 0.4  # mean of the same; the user deletes a fish that is farther from all
TRAINING_POINTS = 2, 10  # reviewed frames after which the user presses Train, and waits
MAX_CORRECTIONS = 200  # per frame


class ScriptedUser:
    def __init__(self, page: Page) -> None:
        self.page, self.pointer_count, self.key_count = page, 0, 0

    def read_state(self) -> dict:
        self.page.wait_for_selector("body[aria-busy=false]")
        return self.page.evaluate("async () => (await import('/static/state.js')).state")

    def press_key(self, key: str) -> None:
        self.key_count += 1
        self.page.keyboard.press(key)
        self.read_state()

    def click_element(self, selector: str) -> None:
        self.pointer_count += 1
        self.page.click(selector)

    def drag_pointer(self, start: np.ndarray, end: np.ndarray, tool: str | None = None) -> None:
        state, box = self.read_state(), self.page.locator("#frame").bounding_box()
        if tool or state["tool"]:
            self.press_key("Escape")
        if tool:
            self.press_key(tool)
        size, canvas_size = (
            np.array(state["frame"]["size"]),
            np.array([box["width"], box["height"]]),
        )
        scale = min(canvas_size / (size + 0.01 * size.max()))
        start, end = (box["x"], box["y"]) + canvas_size / 2 + ([start, end] - size / 2) * scale
        self.pointer_count += 1
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*(start + end) / 2 + 4)  # exceeds the drag threshold
        self.page.mouse.move(*end)
        self.page.mouse.up()

    def select_fish(self, identifier: str) -> None:
        if (state := self.read_state())["fishId"] != identifier:
            self.click_element(f"#strip button:nth-child({state['order'].index(identifier) + 1})")

    def correct_one_error(self, truth: Fish) -> bool:
        """Return False if the displayed frame matches `truth`."""
        displayed = self.read_state()["frame"]["fish"]
        fish, expected = [f for f in displayed if not f["crowd"]], truth.keypoints[~truth.crowd]
        points = np.array([f["points"] for f in fish], float).reshape(-1, expected.shape[1], 3)
        lengths = np.linalg.norm(expected[:, 0] - expected[:, -1], axis=1)
        errors, flipped_errors = (
            np.linalg.norm(own[:, None, :, :2] - expected, axis=-1) / lengths[:, None]
            for own in (points, points[:, ::-1])
        )
        costs = np.minimum(errors.mean(axis=-1), flipped_errors.mean(axis=-1))
        pairs = zip(*linear_sum_assignment(np.fmin(costs, MAX_MATCH_DISTANCE)), strict=True)
        matches = {row: column for row, column in pairs if costs[row, column] < MAX_MATCH_DISTANCE}
        for row in range(len(fish)):
            column = matches.get(row)
            if column is None or errors[row, column].mean() > flipped_errors[row, column].mean():
                self.select_fish(fish[row]["id"])
                self.press_key("d" if column is None else "f")
                return True
            if errors[row, column].max() > TOLERANCE:
                point = errors[row, column].argmax()
                self.drag_pointer(points[row, point, :2], expected[column, point])
                return True
        if missing := set(range(len(expected))) - set(matches.values()):
            self.drag_pointer(*expected[min(missing), [0, -1]], tool="n")
            return True
        if len(boxes := truth.boxes[truth.crowd][len(displayed) - len(fish) :]):
            self.drag_pointer(boxes[0, :2], boxes[0, 2:], tool="g")
            return True
        return False

    def label_frames(self, labels: LabelSet, output_directory: Path) -> None:
        self.page.fill("#setup-landmarks", ", ".join(labels.skeleton.names))
        self.click_element("#setup-landmarks")
        self.click_element("#setup button")
        truth_by_name = {frame.path.name: frame.fish for frame in labels.frames}
        for reviewed_count in range(1, len(labels.frames) + 1):
            truth = truth_by_name[Path(self.read_state()["frame"]["name"]).name]
            count_before = self.pointer_count
            assert any(not self.correct_one_error(truth) for _ in range(MAX_CORRECTIONS))
            print(f"frame {reviewed_count}: {self.pointer_count - count_before} pointer actions")
            if reviewed_count == 1:
                self.page.screenshot(path=output_directory / "first_frame.png")
            self.press_key("a")
            if reviewed_count in TRAINING_POINTS:
                self.press_key("t")
                self.page.wait_for_selector("#train", timeout=0)
                self.read_state()
                print(self.page.inner_text("#notice"), flush=True)


def run_session(labels: LabelSet, output_directory: Path, minutes: float) -> ScriptedUser:
    command = [sys.executable, "-m", "mmfish", "review", output_directory / "frames"]
    command += ["--no-browser", f"--minutes={minutes}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with sync_playwright() as playwright:
                program = shutil.which("chromium-headless-shell") or shutil.which("chromium")
                browser = playwright.chromium.launch(
                    executable_path=program, args=["--disable-gpu"]
                )
                user = ScriptedUser(browser.new_page(viewport={"width": 1440, "height": 900}))
                user.page.goto(re.search(r"http\S+", server.stdout.readline())[0])
                user.label_frames(labels, output_directory)
                return user
        finally:
            server.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="A new directory.")
    parser.add_argument("--frames", type=int, default=30)
    parser.add_argument("--minutes", type=float, default=2, help="Of each training run.")
    arguments = parser.parse_args()
    labels = read_labels(arguments.data / "train.json").sample_frames(arguments.frames)
    (arguments.out / "frames").mkdir(parents=True)
    for frame in labels.frames:
        shutil.copy(frame.path, arguments.out / "frames")
    user = run_session(labels, arguments.out, arguments.minutes)
    point_count = labels.concatenate_fish().labeled.sum()
    print(
        f"{user.pointer_count} pointer actions and {user.key_count} keys for {point_count} points"
    )
    mmfish.train(arguments.out / "frames", arguments.out / "model", minutes=arguments.minutes)
    print(mmfish.evaluate(arguments.out / "model", arguments.data / "val.json").metrics)
