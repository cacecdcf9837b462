"""Runs the commands and Python examples of the README and the manual on a few rendered fish."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import av
import pandas as pd
import pytest
import typer
import yaml
from experiment_tables import running

import mmfish
from mmfish.cli.app import build_app
from mmfish.io.labels import read_all_splits, read_labels, write_labels
from mmfish.io.media.images import write_image
from mmfish.models.backbones import TimmBackbone
from mmfish.synthetic import Scene, Swimmer, render_clip, write_demo_set

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
README_TRAINING_ARGUMENTS = ["train", "labels.json", "--minutes", "10", "--out", "model"]
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
# A fenced bash or Python block, or one indented command.
EXAMPLE_PATTERN = re.compile(
    r"^```(bash|python)\n(.*?)^```|^    ((?:mmfish|python) [^\n]*)", re.MULTILINE | re.DOTALL
)
# A synopsis, or a command that opens a camera, has its options checked and is not run.
SYNOPSIS_PATTERN = re.compile(r"\[|model 0 |\b(?!LABELS\b|MODEL\b)[A-Z_]+\b")
ONE_STEP_OPTIONS = "train_cfg.max_iters=1", "train_dataloader.batch_size=2"
# Appended to a command to shorten its run.
FAST_OPTIONS = {
    "train": ("--minutes", "0.002"),
    "curve": ("--minutes", "0.002"),
    "label": ("--frames", "4", "--check-minutes", "0"),
    "review": ("--no-serve",),
    "tools/train.py": (*ONE_STEP_OPTIONS, "--no-validate"),
    "tools/table.py": (*ONE_STEP_OPTIONS, "--jobs", "0", "--seeds", "1"),
}
CLIP_FRAME_COUNT = 24


def list_examples(page):
    """Return the (language, code) pairs of `page`, in order."""
    matches = EXAMPLE_PATTERN.findall(page.read_text())
    return [(language or "bash", block or line) for language, block, line in matches]


def split_commands(code):
    """Return the words of each command in `code`, without environment assignments."""
    lines = code.replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    commands = [[word for word in words if not re.match(r"[A-Z_]+=", word)] for words in commands]
    return [words for words in commands if words]


@pytest.fixture(scope="module")
def files(tmp_path_factory, checkpoint, keypoint_model, threshold_model):
    """A directory with the inputs that the pages assume their reader has."""
    pytest.importorskip("sleap_io")
    directory = tmp_path_factory.mktemp("reader")
    train, _ = write_demo_set(directory / "my-fish", "top", train=6, val=1)
    for name in ("labels.json", "train.json"):
        write_labels(read_labels(train), directory / name, "coco")
    write_labels(read_labels(train), directory / "labels.slp", "sleap")
    held_out, _ = write_demo_set(directory / "other-fish", "top", train=2, val=1, seed=7)
    write_labels(read_labels(held_out), directory / "other-labels.json", "coco")
    for name in ("LABELS", "my-export"):
        shutil.copytree(directory / "my-fish", directory / name)
    shutil.copytree(keypoint_model, directory / "model")
    (directory / "work_dirs" / "anchor_fish_pico").mkdir(parents=True)
    shutil.copy(checkpoint, directory / "work_dirs" / "anchor_fish_pico" / "iter_4000.pth")
    write_clip_files(directory)
    write_measuring_files(directory, threshold_model)
    mmfish.track(keypoint_model, directory / "tank.mp4", directory / "tracks.csv")
    return directory


def write_clip_files(directory):
    with av.open(str(directory / "tank.mp4"), "w") as video:
        stream = video.add_stream("mpeg4", 10, width=384, height=256, bit_rate=2_000_000)
        for index, scene in enumerate(render_clip((384, 256), frames=CLIP_FRAME_COUNT, fps=10)):
            write_image(directory / "photos" / f"{index:02}.jpg", scene.pixels)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(scene.pixels, format="rgb24")))
        video.mux(stream.encode())
    shutil.copytree(directory / "photos", directory / "frames")
    shutil.copy(directory / "tank.mp4", directory / "pen.mp4")
    for site in ("north", "south"):
        (directory / "season" / site).mkdir(parents=True)
        shutil.copy(directory / "tank.mp4", directory / "season" / site)
    regions = [
        {"name": "tank", "type": "arena", "points": [[0, 0], [384, 256]]},
        {"name": "left", "type": "zone", "points": [[0, 0], [192, 256]]},
        {"name": "gate", "type": "line", "points": [[192, 0], [192, 256]]},
    ]
    (directory / "regions.json").write_text(json.dumps(regions))
    shutil.copy(directory / "photos" / "00.jpg", directory / "photo.jpg")


def write_measuring_files(directory, mask_model):
    shutil.copytree(mask_model, directory / "outliner")
    for index in range(4):
        mask = 255 * Scene([Swimmer(80, 60, 50 * index, 90)], (160, 120)).mask(0).astype("uint8")
        for subdirectory in ("board-photos/images", "board-photos/masks", "today", "masks"):
            write_image(directory / subdirectory / f"{index}.png", mask)
    rows = (f"bluegill,{length},{2e-5 * length**3:.1f}\n" for length in range(100, 200, 10))
    (directory / "weighed.csv").write_text("species,total_length_mm,weight_g\n" + "".join(rows))
    mmfish.measure(directory / "masks", directory / "today.csv")


def write_small_demo_set(directory, view="side", **_):
    return write_demo_set(directory, view, train=2, val=1)


def render_short_clip(*arguments, **options):
    return render_clip(*arguments, **options | {"frames": CLIP_FRAME_COUNT})


@pytest.mark.parametrize("page", list(filter(list_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run_and_write_their_outputs(page, files, run_mmfish, monkeypatch, tmp_path):
    if page.stem == "rotated-boxes":
        pytest.importorskip("mmrotate")
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(TimmBackbone, "init_weights", lambda self: None)
    monkeypatch.setattr("mmfish.synthetic.write_demo_set", write_small_demo_set)
    monkeypatch.setattr("mmfish.synthetic.render_clip", render_short_clip)
    # Train only the first row of an experiment table.
    iter_outcomes = running._iter_outcomes
    monkeypatch.setattr(
        running, "_iter_outcomes", lambda runs, *rest: iter_outcomes(runs[:1], *rest)
    )
    for language, code in list_examples(page):
        if language == "python":
            exec(code, {})
            continue
        for program, *arguments in split_commands(code):
            if page != README and arguments == README_TRAINING_ARGUMENTS:
                continue  # the README's test runs it, and `files` has its output
            if program == "mmfish" and SYNOPSIS_PATTERN.search(" ".join(arguments)):
                assert_options_exist(*arguments)
            elif program == "mmfish":
                run_command(run_mmfish, files, *arguments)
            elif program in ("python", "bash") and not arguments[0].startswith("-"):
                run_script(monkeypatch, *arguments)


def assert_options_exist(name, *arguments):
    parameters = typer.main.get_command(build_app()).commands[name].params
    options = {flag for option in parameters for flag in option.opts + option.secondary_opts}
    assert set(re.findall(r"--[\w-]+", " ".join(arguments))) <= options, (name, arguments)


def run_script(monkeypatch, script, *arguments):
    """Run a Python script of tools/. Any other script only has to exist."""
    assert (ROOT / script).is_file(), script
    if script.startswith("tools/") and script.endswith(".py"):
        monkeypatch.setattr(sys, "argv", [script, *arguments, *FAST_OPTIONS.get(script, ())])
        runpy.run_path(str(ROOT / script), run_name="__main__")


def run_command(run_mmfish, files, name, *arguments):
    if name == "curve":
        arguments = ["2" if word.isdigit() else word for word in arguments]
    if name == "label" and "--model" not in arguments:  # the zero-shot route downloads models
        arguments = [*arguments, "--route", "background"]
    outputs = list_outputs(name, arguments)
    replaces_model = name == "train" and (files / outputs[0]).exists()
    if replaces_model:
        shutil.rmtree(outputs[0])
    status, stdout, stderr = run_mmfish(name, *arguments, *FAST_OPTIONS.get(name, ()))
    assert not status, (name, arguments, stderr)
    assert stdout or outputs, (name, arguments)
    if name == "evaluate":
        assert re.search(r"\d\.\d{3}", stdout), stdout
    # A model that this page trained has taken too few steps to find fish.
    models = [word for word in arguments if Path(word, "model.json").exists()]
    expects_fish = all((files / model).exists() for model in models)
    for output in outputs:
        assert_output_is_valid(name, output, expects_fish)
    if replaces_model:  # after so few steps, it would find no fish for the next commands
        shutil.rmtree(outputs[0])
        shutil.copytree(files / outputs[0], outputs[0])


def list_outputs(name, arguments):
    if name == "convert":
        return [Path(arguments[1])]
    options = "--out", "--draw"
    return [Path(arguments[index + 1]) for index, word in enumerate(arguments) if word in options]


def assert_output_is_valid(name, output, expects_fish):
    if name == "train":
        assert json.loads((output / "metrics.json").read_text())
        assert list(output.glob("*.onnx"))
    elif name in ("convert", "label"):
        splits = read_all_splits(output).values()
        assert sum(len(frame.fish) for labels in splits for frame in labels.frames) > 0, output
    elif output.is_dir():
        assert any(path.suffix in (".jpg", ".png") for path in output.rglob("*")), output
    elif output.suffix in (".csv", ".json"):
        records = pd.read_csv(output) if output.suffix == ".csv" else json.loads(output.read_text())
        assert len(records) > 0 or not expects_fish, output
    else:
        assert output.stat().st_size > 1000, output


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            slugs = [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
            assert anchor in slugs, f"{target}#{anchor}"


def test_site_navigation_lists_every_page():
    navigation = yaml.safe_load((ROOT / "mkdocs.yml").read_text())["nav"]
    listed_pages = set(re.findall(r"[\w-]+\.md", json.dumps(navigation)))
    assert listed_pages == {page.name for page in PAGES[1:]}


def test_architecture_page_lists_the_enforced_layers():
    layers = re.search(r"^layers = \[(.*?)\]", (ROOT / "pyproject.toml").read_text(), re.M | re.S)
    expected = [re.findall(r"\w+", row) for row in layers[1].strip().splitlines()]
    section = (
        (ROOT / "docs" / "architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    )
    first_cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert [re.findall(r"\w+", cell) for cell in first_cells] == expected


def test_api_reference_lists_every_exported_name():
    page = (ROOT / "docs" / "api.md").read_text()
    assert set(re.findall(r"^::: mmfish\.(\w+)$", page, re.MULTILINE)) == set(mmfish.__all__)
