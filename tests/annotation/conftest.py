import shutil
import threading
from dataclasses import replace

import cv2
import msgspec
import numpy as np
import pytest

from mmfish.annotation.assistant import Assistant
from mmfish.annotation.request import ActionRequest
from mmfish.annotation.server import PageServer
from mmfish.annotation.session import ReviewSession
from mmfish.annotation.state import ReviewState
from mmfish.errors import MmfishError
from mmfish.io.labels import write_labels
from mmfish.io.media.images import write_image
from mmfish.structures import Fish, Frame, LabelSet, Skeleton

from .firefox import TIMEOUT_SECONDS, launch_firefox

NAMES = "head", "front", "body", "rear", "tail"


@pytest.fixture
def make_label_directory(tmp_path):
    """Write labels like `mmfish label`: per frame three fish (one low score) and a crowd region."""

    def write_directory(name="pseudo", frames=6, scored=True, seed=0, first=0, **changes):
        random, frame_list = np.random.default_rng(seed), []
        for number in range(first, first + frames):
            path = tmp_path / name / "images" / f"{number}.png"
            write_image(path, np.random.default_rng(number).integers(0, 255, (120, 160, 3), "u1"))
            centers = np.array([[30, 30], [80, 60], [130, 90], [30, 100]]) + random.normal(
                size=(4, 2)
            )
            angles = random.uniform(0, 2 * np.pi, 4)
            axes = np.column_stack([np.cos(angles), np.sin(angles)])
            points = centers[:, None] + np.linspace(20, -20, 5)[:, None] * axes[:, None]
            points[3] = np.nan
            boxes = np.hstack([centers - 21, centers + 21]).round(2)
            fish = Fish.create(
                points.round(2),
                boxes=boxes,
                outlines=[[box[[[0, 1], [2, 1], [2, 3]]]] for box in boxes],
                scores=[0.5, 0.9, 0.9, np.nan] if scored else None,
                crowd=[0, 0, 0, 1],
            )
            frame_list.append(Frame(path, 160, 120, fish, number + 1))
        labels = replace(LabelSet(tmp_path, Skeleton(NAMES), frame_list), **changes)
        write_labels(labels, tmp_path / name / "labels.json", "coco")
        return tmp_path / name

    return write_directory


@pytest.fixture
def photo_directory(tmp_path):
    """Three unlabeled 160x120 photos, each with a bright ellipse of 60x20 px at (80, 60)."""
    for number in range(3):
        pixels = np.random.default_rng(number).integers(0, 90, (120, 160, 3), "u1")
        cv2.ellipse(pixels, (80, 60), (30, 10), 0, 0, 360, (255, 255, 255), -1)
        write_image(tmp_path / "photos" / f"{number}.png", pixels)
    return tmp_path / "photos"


def refuse_call(*arguments):
    raise MmfishError("This needs an extra.")


class ReviewClient(ReviewSession):
    """Sends actions for the displayed frame, as a tab does. An index stands for its id."""

    def __init__(self, path, get_train_command=refuse_call, outline_at=refuse_call, minutes=1):
        state = ReviewState(path)
        super().__init__(state, Assistant(state, get_train_command, outline_at, minutes))
        self.tab = str(id(self))
        self.page_state = self.apply_action(ActionRequest("show", tab=self.tab))

    def send_action(self, action, **values):
        page_state = self.page_state
        ids = {
            "fish": [fish["id"] for fish in page_state["fish"]],
            "point": page_state["skeleton"]["ids"],
            "species": page_state["species_ids"],
        }
        values |= {key: ids[key][values[key]] for key in ids if isinstance(values.get(key), int)}
        target = {key: page_state[key] for key in ("position", "revision")} | {"tab": self.tab}
        self.page_state = self.apply_action(
            msgspec.convert({"action": action} | target | values, ActionRequest)
        )
        return self.page_state

    @property
    def frame(self):
        return self.get_frame(self.page_state["position"])


@pytest.fixture
def open_client():
    return ReviewClient


@pytest.fixture
def start_server():
    """Run an HTTP server, or a review server for a label path, in a thread."""
    servers = []

    def start_thread(target, **assistance):
        server = target
        if not hasattr(target, "serve_forever"):
            session = ReviewClient(target, **assistance)
            server = PageServer(session.create_page())
            server.session = session
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        servers.append(server)
        return server

    yield start_thread
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        pytest.skip("needs Firefox on the PATH")
    with launch_firefox(program, tmp_path_factory.mktemp("firefox")) as browser:
        yield browser


@pytest.fixture(params=["chromium", "firefox"])
def open_page(request):
    """Run the test in each browser. Opens a tab at `url`; an uncaught exception fails the test."""
    is_firefox, pages = request.param == "firefox", []
    browser = request.getfixturevalue("firefox" if is_firefox else "browser")
    errors = browser.errors if is_firefox else []
    errors.clear()

    def open_tab(url, width=900, height=600):
        pages.append(page := browser.new_page())
        if not is_firefox:
            page.on("pageerror", lambda error: errors.append(error))
            page.set_default_timeout(1000 * TIMEOUT_SECONDS)
        page.set_viewport_size({"width": width, "height": height})
        page.goto(url)
        return page

    yield open_tab
    for page in pages:
        page.close()
    assert not errors
