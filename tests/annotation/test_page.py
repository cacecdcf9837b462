"""The page in Chromium and Firefox."""

import sys
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest

from mmfish.geometry.tracing import trace_mask
from mmfish.inference.loading import load_model
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.labels.provenance import is_model_labeled
from mmfish.io.media.frames import read_frame
from mmfish.io.media.images import read_image
from mmfish.structures import Fish, Skeleton

GET_RECTANGLE = "(element) => element.getBoundingClientRect().toJSON()"
COUNT_SELECTION_PIXELS = """(canvas, [start, end]) => {
  const {width, height} = canvas;
  const context = canvas.getContext("2d");
  const {data} = context.getImageData(start * width, 0, (end - start) * width, height);
  return data.filter((red, i) => i % 4 == 0 && red == 255 && data[i + 1] == 0x5f).length;
}"""


class ReviewTab:
    """A browser tab. Positions are in image pixels, and each input waits for its result."""

    def __init__(self, page, server):
        self.page, self.server, self.session = page, server, server.session
        self.wait_until_idle()
        if page.is_visible("#help"):
            self.press_keys("Escape")

    def wait_until_idle(self):
        self.page.wait_for_function("() => document.body.ariaBusy == 'false'")

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
        self.wait_until_idle()

    def click_element(self, selector):
        self.page.click(selector)
        self.wait_until_idle()

    def enter_text(self, selector, text):
        self.page.fill(selector, text)
        self.press_keys("Enter")

    def move_pointer(self, position):
        box = self.page.eval_on_selector("#frame", GET_RECTANGLE)
        size = np.array([self.session.frame.width, self.session.frame.height])
        canvas_size = np.array([box["width"], box["height"]])
        scale = min(canvas_size / (size + 0.01 * size.max()))
        self.page.mouse.move(
            *(box["x"], box["y"]) + canvas_size / 2 + (position - size / 2) * scale
        )

    def drag_pointer(self, start, *positions):
        self.move_pointer(start)
        self.page.mouse.down()
        for position in positions:
            self.move_pointer(position)
        self.page.mouse.up()
        self.wait_until_idle()

    def set_up(self, geometry, species=""):
        self.page.select_option("#setup-geometry", label=geometry)
        self.enter_text("#setup-species", species)

    def read_fish(self):
        return read_labels(self.session.state.coco_export.path).concatenate_fish()


@pytest.fixture
def open_tab(open_page, start_server):
    def open_review(target, width=900, **assistance):
        server = target if hasattr(target, "url") else start_server(target, **assistance)
        return ReviewTab(open_page(server.url, width), server)

    return open_review


@pytest.fixture
def write_fish(make_label_directory):
    """Write one frame with the given fish, which have a head and a tail or no keypoints."""

    def write_frame(keypoints=(), **columns):
        file = make_label_directory(frames=1) / "labels.json"
        labels = read_labels(file)
        fish = Fish.create(keypoints or np.empty((1, 0, 2)), **columns)
        skeleton = Skeleton(("head", "tail") if keypoints else ())
        frames = [replace(labels.frames[0], fish=fish)]
        write_labels(replace(labels, skeleton=skeleton, frames=frames), file, "coco")
        return file

    return write_frame


def test_keyboard_and_mouse_edits_are_saved(open_tab, make_label_directory):
    tab = open_tab(make_label_directory(frames=2))
    before, file = tab.session.frame.fish, tab.session.state.coco_export.path
    tab.press_keys("f")
    assert tab.page.inner_text("#status") == "Corrected"
    tab.drag_pointer(before.keypoints[1, 0], (100, 20))
    tab.press_keys("h", "ArrowDown", "d", "n")
    tab.drag_pointer((150, 110), (110, 110))
    tab.press_keys("ArrowDown", "l")
    tab.page.keyboard.type("fax\n")  # letters that are also commands
    tab.wait_until_idle()
    tab.drag_pointer((31, 33))
    tab.press_keys("Escape", "a", "x")
    assert tab.page.inner_text("#finish[open] h2") == "1 frame reviewed, 1 discarded"
    assert tab.page.inner_text("#file") == str(file)

    fish = tab.read_fish()
    assert read_labels(file).skeleton.names[5] == "fax"
    assert np.array_equal(fish.keypoints[0, :5], before.keypoints[0, ::-1])
    assert fish.crowd.tolist() == [0, 0, 1, 0]
    assert fish.visibility[1, 0] == 1
    actual = fish.keypoints[[1, 3, 3, 0], [0, 0, 4, 5]]
    assert np.allclose(actual, [(100, 20), (150, 110), (110, 110), (31, 33)], atol=0.5)

    tab.press_keys("Escape", "Control+z")
    assert tab.page.inner_text("#status") == "To review"


def test_photos_are_labeled_and_unfinished_ones_never_train(open_tab, photo_directory):
    tab = open_tab(photo_directory)
    tab.set_up("Points, seen from above", "guppy, Guppy")
    assert "already exists" in tab.page.inner_text("#setup .error")
    tab.enter_text("#setup-species", "guppy, molly")
    tab.drag_pointer((110, 60), (50, 60))
    tab.drag_pointer((80, 60), (86, 60))  # the body point of that fish
    tab.page.select_option("#species", label="molly")
    tab.wait_until_idle()
    tab.drag_pointer((20, 20), (20, 80))
    tab.press_keys("g")
    tab.drag_pointer((150, 110), (130, 90))
    tab.press_keys("a")
    tab.drag_pointer((110, 60), (50, 60))
    assert tab.page.inner_text("#status") == "Not accepted yet"

    labels = read_labels(photo_directory)
    [frame] = labels.frames
    assert (labels.skeleton.names, labels.categories) == (
        ("head", "body", "tail"),
        ("guppy", "molly"),
    )
    expected = [[(110, 60), (86, 60), (50, 60)], [(20, 20), (20, 44), (20, 80)]]
    assert np.allclose(frame.fish.keypoints[:2], expected, atol=0.6)
    assert (frame.fish.categories.tolist(), frame.fish.crowd.tolist()) == ([1, 1, 1], [0, 0, 1])
    assert np.allclose(frame.fish.boxes[2], (130, 90, 150, 110), atol=0.5)
    assert len(tab.read_fish()) == 3


def test_video_gets_boxes_by_diagonal_and_handles(open_tab, photo_directory, tmp_path):
    with av.open(tmp_path / "clip.mp4", "w") as video:
        stream = video.add_stream("mpeg4", 10, width=160, height=120)
        for path in sorted(photo_directory.iterdir()):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(read_image(path))))
        video.mux(stream.encode())
    tab = open_tab(tmp_path / "clip.mp4")
    tab.set_up("A box")
    tab.drag_pointer((48, 87), (33, 60), (20, 30))  # a slightly bent diagonal
    tab.drag_pointer((90, 40), (130, 80))
    tab.drag_pointer((130, 80), (140, 100))  # a corner handle
    tab.drag_pointer((90, 70), (80, 75))  # the left edge
    tab.press_keys("a")
    [frame] = read_labels(tmp_path / "clip.mp4").frames
    assert np.allclose(frame.fish.boxes, [(20, 30, 48, 87), (80, 40, 140, 100)], atol=0.6)
    assert np.allclose(frame.fish.areas, [28 * 57, 60 * 60], rtol=0.03)
    assert np.array_equal(read_frame(frame), read_frame(tab.session.frame))


def test_rotated_box_is_resized_and_rotated_by_handles(open_tab, write_fish):
    tab = open_tab(write_fish(rotated_boxes=[[80, 60, 60, 20, 0]]))
    tab.drag_pointer((110, 70), (120, 80))
    assert np.allclose(tab.read_fish().rotated_boxes, [85, 65, 70, 30, 0], atol=0.6)
    scale = tab.page.eval_on_selector("#frame", GET_RECTANGLE)["height"] / 121.6
    tab.drag_pointer((120 + 24 / scale, 65), (125, 105))
    assert np.allclose(tab.read_fish().rotated_boxes, [85, 65, 70, 30, 45], atol=1.5)


def test_box_shrinks_back_when_point_returns(open_tab, write_fish):
    tab = open_tab(write_fish([[(60, 60), (100, 60)]], boxes=[[50, 50, 110, 70]]))
    tab.drag_pointer((100, 60), (168, 60))
    assert tab.read_fish().boxes.tolist() == [[50, 50, 160, 70]]
    tab.drag_pointer((168, 60), (100, 60))
    assert tab.read_fish().boxes.tolist() == [[50, 50, 110, 70]]


def test_species_and_landmarks_are_added_renamed_and_removed(open_tab, make_label_directory):
    directory = make_label_directory(frames=2, scored=False)
    tab = open_tab(directory)
    tab.page.select_option("#species", label="New species…")
    tab.wait_until_idle()
    tab.enter_text("#species-name", "char")
    tab.press_keys("e")
    tab.enter_text("#species-names input", "trout")
    tab.enter_text("#landmark-names input", "tail")
    assert "already exists" in tab.page.inner_text("#names .error")
    tab.enter_text("#landmark-names input", "snout")
    tab.click_element("#landmark-names li:nth-child(2) button")
    for path in (directory, tab.session.state.coco_export.path):
        labels = read_labels(path)
        assert labels.skeleton.names == ("snout", "body", "rear", "tail")
        assert labels.categories == ("trout", "char")
        assert labels.concatenate_fish().categories.sum() == 1
    tab.press_keys("Escape", "u")
    assert tab.page.inner_text("#points").split() == ["snout", "front", "body", "rear", "tail"]


def test_click_outlines_a_new_fish_and_the_current_one(open_tab, photo_directory):
    def outline_bright_area(pixels, point):
        return trace_mask(pixels[..., 0] > 200)[0] + np.round(point) - (80, 60)

    tab = open_tab(photo_directory, outline_at=outline_bright_area)
    tab.set_up("An outline")
    tab.drag_pointer((10, 10), (30, 22), (50, 30))
    assert "all the way around" in tab.page.inner_text("#message")
    tab.drag_pointer((10, 10), (50, 10), (50, 30), (10, 30))
    tab.press_keys("o")
    tab.drag_pointer((40, 20))
    tab.press_keys("c")
    tab.drag_pointer((80, 60))
    tab.press_keys("a")
    assert np.allclose(tab.read_fish().boxes, [(10, 10, 71, 31), (50, 50, 111, 71)], atol=1.5)


def test_training_runs_in_background_and_prefills(open_tab, demo_set, keypoint_model, tmp_path):
    """The training command is a script that copies a model once the test permits it."""
    script = """
import pathlib, shutil, sys, time
while not pathlib.Path(sys.argv[2]).exists(): time.sleep(0.05)
shutil.copytree(sys.argv[1], next(a[6:] for a in sys.argv if a.startswith("--out=")))"""
    truth = read_labels(demo_set / "val.json")
    (tmp_path / "photos").mkdir()
    for frame in truth.frames[:3]:
        (tmp_path / "photos" / frame.path.name).write_bytes(frame.path.read_bytes())
    command = [sys.executable, "-c", script, str(keypoint_model), str(tmp_path / "permit")]
    tab = open_tab(tmp_path / "photos", get_train_command=command.copy)
    tab.enter_text("#setup-landmarks", ", ".join(truth.skeleton.names))
    tab.press_keys("t")
    assert tab.page.inner_text("#message") == "Accept at least one frame first."
    tab.drag_pointer((110, 60), (50, 60))
    tab.press_keys("a", "t")
    assert tab.page.is_visible("#stop-training")
    assert tab.page.inner_text("#status") == "To review"
    (tmp_path / "permit").touch()
    tab.page.wait_for_function("() => document.querySelector('#status').innerText == 'Prefilled'")
    tab.press_keys("a")
    assert tab.page.inner_text("#status") == "Prefilled"
    frames = read_labels(tmp_path / "photos").frames
    [prefilled] = [frame for frame in frames if frame.path != tab.session.frame.path]
    expected = load_model(keypoint_model).predict(prefilled.path).keypoints
    assert len(expected) and np.allclose(prefilled.fish.keypoints, expected, atol=1e-3)


def test_undo_reverts_only_own_tab(open_tab, make_label_directory):
    first = open_tab(make_label_directory())
    second, before = open_tab(first.server), first.session.frame.fish

    def run_in_tab(tab, *keys):
        tab.page.bring_to_front()
        tab.press_keys(*keys)

    run_in_tab(second, "f")
    run_in_tab(first, "ArrowRight", "d")
    run_in_tab(second, "u")
    assert [len(first.read_fish()), first.session.state.get_summary()["corrected"]] == [3, 1]
    run_in_tab(second, "r")
    run_in_tab(first, "u", "ArrowLeft")
    first.drag_pointer(before.keypoints[1, 0], (100, 20))
    run_in_tab(second, "u")
    assert "another tab has changed it" in second.page.inner_text("#message")
    assert np.allclose(first.read_fish().keypoints[1, 0], (100, 20), atol=0.5)


def test_drag_keeps_its_fish_when_another_window_deletes_one(open_tab, make_label_directory):
    tab = open_tab(make_label_directory())
    before = tab.session.frame.fish
    tab.session.send_action("remove", fish=0)
    tab.move_pointer(before.keypoints[1, 0])
    tab.page.mouse.down()
    tab.page.evaluate("() => dispatchEvent(new Event('focus'))")
    tab.wait_until_idle()
    tab.move_pointer((100, 20))
    tab.page.mouse.up()
    tab.wait_until_idle()
    fish = tab.read_fish()
    assert np.allclose(fish.keypoints[0, 0], (100, 20), atol=0.5)
    assert np.array_equal(fish.keypoints[1], before.keypoints[2])


def test_landmark_goes_to_current_fish_where_another_overlaps(open_tab, write_fish):
    tab = open_tab(write_fish([[(40, 60), (100, 62)], [(60, 40), (130, 80)]]))
    tab.press_keys("l")
    tab.enter_text("#landmark-name", "eye")
    tab.drag_pointer((70, 60))
    tab.drag_pointer((72, 66))
    assert np.allclose(tab.read_fish().keypoints[:, 2], [(70, 60), (72, 66)], atol=0.5)


def test_selection_is_marked_and_close_up_follows_a_drag(open_tab, write_fish):
    tab = open_tab(write_fish([[(10, 30), (50, 34)], [(110, 90), (150, 94)]]))

    def count_selection_pixels(canvas, start, end):
        return tab.page.eval_on_selector(canvas, COUNT_SELECTION_PIXELS, [start, end])

    assert count_selection_pixels("#frame", 0, 0.5) > 50 > count_selection_pixels("#frame", 0.5, 1)
    tab.drag_pointer((150, 94), (145, 100))
    assert count_selection_pixels("#frame", 0, 0.5) < 50 < count_selection_pixels("#frame", 0.5, 1)
    assert count_selection_pixels("#close-up", 0.3, 0.7) > 20
    tab.press_keys("d")
    assert tab.read_fish().keypoints[:, 0].tolist() == [[10, 30]]


def test_discarded_frame_stays_discarded_and_repeats_are_ignored(open_tab, make_label_directory):
    tab = open_tab(make_label_directory())
    tab.press_keys("x", "ArrowLeft", "m")
    assert tab.page.inner_text("#status") == "Discarded"
    assert "Restore it" in tab.page.inner_text("#message")
    tab.press_keys("x")
    tab.page.dblclick("[data-command=remove]")
    tab.page.dblclick("[data-command=accept]")
    tab.wait_until_idle()
    assert len(tab.read_fish()) == 3
    for _ in range(3):
        tab.page.keyboard.down("a")
    tab.page.keyboard.up("a")
    tab.wait_until_idle()
    assert tab.page.inner_text("#counts").startswith("2 reviewed, 0 discarded")


def test_missing_image_is_discarded_and_stopped_server_is_reported(open_tab, make_label_directory):
    tab = open_tab(make_label_directory())
    path = tab.session.frame.path
    path.unlink()
    tab.press_keys("a")
    assert tab.page.inner_text("#message") == f"{path} does not exist."
    tab.press_keys("x")
    assert tab.page.inner_text("#counts").startswith("0 reviewed, 1 discarded")
    tab.server.shutdown()
    tab.server.server_close()
    tab.click_element("[data-command=finish]")
    assert not tab.page.is_visible("#finish")
    assert "server has stopped" in tab.page.inner_text("#message")
    tab.press_keys("a")
    assert tab.page.inner_text("#counts").startswith("0 reviewed")
    assert tab.page.inner_text("#saved") == "Not saved"


def test_reviewed_model_labels_keep_their_note_in_convert(
    open_tab, make_label_directory, run_mmfish, tmp_path
):
    directory = make_label_directory(frames=2, description="Model-labelled by mmfish label.")
    tab = open_tab(directory)
    tab.press_keys("a")
    for format in ("coco", "labelme", "yolo"):
        run_mmfish("convert", directory, tmp_path / format, "--to", format)
        assert is_model_labeled(read_labels(tmp_path / format))
    assert is_model_labeled(read_labels(tab.session.state.coco_export.path))


def test_controls_fit_640_pixels_and_hint_is_outside_image(open_tab, make_label_directory):
    tab = open_tab(make_label_directory(), width=640)
    canvas = tab.page.eval_on_selector("#frame", GET_RECTANGLE)
    tab.press_keys("f", "n")
    assert tab.page.eval_on_selector("#frame", GET_RECTANGLE) == canvas
    assert tab.page.eval_on_selector("#hint", GET_RECTANGLE)["bottom"] <= canvas["top"]
    assert canvas["height"] > 300
    script = f"() => [...document.querySelectorAll('[data-command]')].map({GET_RECTANGLE})"
    assert all(box["right"] <= 640 and box["bottom"] <= 600 for box in tab.page.evaluate(script))


def test_names_are_escaped_and_undecodable_image_cannot_be_accepted(open_tab, make_label_directory):
    markup = "<img src=x onerror=alert(1)>"
    skeleton = Skeleton(("head", markup, "__proto__", "</script>", "tail"))
    directory = make_label_directory(
        markup, 1, skeleton=skeleton, categories=(markup, "b"), category_ids=(1, 2)
    )
    file = directory / "labels.json"
    file.write_text(file.read_text().replace("0.png", f"{markup}.png"))
    (directory / f"images/{markup}.png").write_text("not an image")
    tab = open_tab(directory)
    tab.press_keys("a")
    assert tab.page.inner_text("#status") == "To review"
    tab.click_element("[data-command=finish]")
    for part in ("#name", "#points", "#species", "#strip", "#command"):
        assert markup in tab.page.eval_on_selector(part, "(element) => element.textContent")
    assert tab.page.evaluate("() => document.images.length") == 0


CROSS_ORIGIN_SCRIPT = """async ([api, token]) => {
  const body = JSON.stringify({action: "discard", position: 0, revision: "original"});
  const headers = {"X-Token": token};
  const read = (path, options) => fetch(api + path, options).then(r => r.text(), () => "");
  const loads = (tag, src) => new Promise(done => document.body.append(Object.assign(
    document.createElement(tag), {src, onload: () => done("loaded"), onerror: () => done("")})));
  const answers = await Promise.all([
    read("api/action", {method: "POST", body, mode: "no-cors"}),
    read("api/action", {method: "POST", body, headers}),
    read("api/training", {headers}),
    loads("img", api + "api/image/0"),
  ]);
  await loads("iframe", api + "#" + token);
  return answers.join("");
}"""


def test_cross_origin_page_cannot_read_or_change_labels(
    open_page, make_label_directory, start_server, tmp_path
):
    server = start_server(make_label_directory())
    requests = []
    server.page.actions["action"] = dict, requests.append
    (tmp_path / "site").mkdir()
    (tmp_path / "site/index.html").write_text("<body>Another site</body>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    site = start_server(ThreadingHTTPServer(("127.0.0.1", 0), handler))
    page = open_page(f"http://127.0.0.1:{site.server_port}/")
    assert page.evaluate(CROSS_ORIGIN_SCRIPT, server.url.split("#")) == ""  # even with the token
    assert not requests  # the embedded page did not run
    assert server.session.state.log.last_step == 0
