"""A clip with known tracks, and a driver for the tracks page and the regions page."""

import av
import numpy as np

from mmfish.io.labels import write_labels
from mmfish.io.media.images import write_image
from mmfish.structures import Fish, Frame, LabelSet, Skeleton

SIZE, FRAME_COUNT = (320, 240), 40
# Fish 0 and 1 swim to the right, and cross at frame 20. Fish 2 swims to the left below them.
STARTS, VELOCITIES = np.array([60 + 40j, 60 + 120j, 260 + 200j]), np.array([5 + 2j, 5 - 2j, -5])
CENTERS = STARTS + np.arange(FRAME_COUNT)[:, None] * VELOCITIES  # (frame, fish)


def render_frame(index):
    """The gray level of a frame is 5 times its index."""
    return np.full((*SIZE[::-1], 3), 5 * index, np.uint8)


def write_video(path):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 30, {"crf": "5", "g": "15", "sc_threshold": "0"})
        stream.codec_context.width, stream.codec_context.height = SIZE
        for index in range(FRAME_COUNT):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(render_frame(index), "rgb24")))
        container.mux(stream.encode())
    return path


def write_clip_labels(directory, track_ids=None):
    """Write frames and COCO labels. `track_ids` is (frame, fish); -1 omits the fish."""
    track_ids = np.tile([1, 2, 3], (FRAME_COUNT, 1)) if track_ids is None else track_ids
    frames = []
    for index, ids in enumerate(track_ids):
        write_image(path := directory / "frames" / f"{index}.png", render_frame(index))
        points = CENTERS[index, :, None] + np.outer(VELOCITIES / abs(VELOCITIES), [15, 0, -15])
        fish = Fish.create(np.stack([points.real, points.imag], axis=-1), track_ids=ids)
        frames.append(Frame(path, *SIZE, fish[ids >= 0], index + 1))
    skeleton = Skeleton(("head", "body", "tail"), edges=((0, 1), (1, 2)), head=0, tail=2)
    write_labels(LabelSet(directory, skeleton, frames), directory / "labels.json", "coco")
    return directory / "labels.json"


class Editor:
    """Takes positions in the pixels of an image of SIZE, which the view fits with `margin`."""

    def __init__(self, page, margin):
        self.page, self._padded_size = page, np.add(SIZE, 2 * margin * max(SIZE))
        self.press_keys()

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.page.wait_for_selector("body[aria-busy=false]")

    def click_button(self, command):
        self.page.click(f"[data-command={command}]")
        self.press_keys()

    def fill_field(self, selector, text):
        self.page.fill(selector, text)
        self.page.keyboard.press("Enter")
        self.page.wait_for_function("() => !document.activeElement.matches('input')")
        self.press_keys()

    def click_image(self, *positions):
        for position in positions:
            self.page.mouse.click(*self._project_position(position))
            self.press_keys()

    def drag_pointer(self, start, end):
        self.page.mouse.move(*self._project_position(start))
        self.page.mouse.down()
        self.page.mouse.move(*self._project_position(end))
        self.page.mouse.up()
        self.press_keys()

    def read_pixel(self, position):
        """Return the RGB values that the canvas displays at an image position."""
        script = """(canvas, [x, y]) => {
          const {left, top} = canvas.getBoundingClientRect();
          return [...canvas.getContext("2d").getImageData(x - left, y - top, 1, 1).data];
        }"""
        return self.page.eval_on_selector("#frame", script, self._project_position(position))[:3]

    def list_clipped_buttons(self):
        """Return the buttons of the header and the footer that are outside the window."""
        return self.page.evaluate("""() => [...document.querySelectorAll(
          "header button, footer button")].filter((button) => {
            const {right, bottom} = button.getBoundingClientRect();
            return right > innerWidth || bottom > innerHeight;
          }).map((button) => button.textContent)""")

    def _project_position(self, position):
        box = self.page.eval_on_selector("#frame", "(c) => c.getBoundingClientRect().toJSON()")
        size = np.array([box["width"], box["height"]])
        offset = (np.array(position) - np.divide(SIZE, 2)) * min(size / self._padded_size)
        return ((box["x"], box["y"]) + size / 2 + offset).round().tolist()
