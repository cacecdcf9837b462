from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest

from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels
from mmfish.io.media.images import write_image
from mmfish.serialization import encode_json
from mmfish.training.jobs import claim_training_job

LEGACY_JOB = ["anchor_fish_nano", {}, True, None, "0123"]


@pytest.fixture
def labels(demo_set, tmp_path):
    labels = read_labels(demo_set / "train.json")
    labels = replace(labels, frames=labels.frames[:4], categories=("cod", "ling"))
    labels.category_ids = 1, 2
    labels.frames[0].mask_path = tmp_path / "mask.png"
    write_image(tmp_path / "mask.png", np.zeros((8, 8), np.uint8))
    return labels


@pytest.fixture
def claim(tmp_path):
    def claim_job(labels, model="nano", overwrite=False):
        splits = [replace(labels, frames=part) for part in (labels.frames[:2], labels.frames[2:])]
        return claim_training_job(
            tmp_path / "job.json",
            {"model": model},
            tuple(splits),
            output_directory=tmp_path,
            legacy_job=LEGACY_JOB,
            has_progress=True,
            overwrite=overwrite,
        )

    return claim_job


def test_identical_job_resumes(claim, labels):
    assert [claim(labels), claim(deepcopy(labels))] == [False, True]


@pytest.mark.parametrize("correction", ["mask", "species", "outline", "visibility"])
def test_corrected_labels_start_a_new_run(claim, labels, correction, caplog):
    claim(labels)
    frame = labels.frames[0]
    if correction == "mask":
        write_image(frame.mask_path, np.eye(8, dtype=np.uint8))
    elif correction == "species":
        frame.fish.categories[0] = 1
    elif correction == "outline":
        frame.fish.outlines[0] = [np.array([[0.0, 0], [9, 0], [9, 9]])]
    else:
        frame.fish.visibility[0, 0] = 3 - frame.fish.visibility[0, 0]
    assert [claim(labels), claim(labels)] == [False, True]
    assert "a new run starts" in caplog.text


def test_other_images_or_settings_need_overwrite(claim, labels):
    claim(labels)
    with pytest.raises(MmfishError, match=r"\(model\).*--overwrite"):
        claim(labels, model="vgg16")
    with pytest.raises(MmfishError, match="images"):
        claim(replace(labels, frames=labels.frames[1:]))
    assert not claim(labels, model="vgg16", overwrite=True)


def test_job_of_the_released_version_resumes_and_is_migrated(claim, labels, tmp_path):
    (tmp_path / "job.json").write_bytes(encode_json(LEGACY_JOB, indent=True))
    assert claim(labels)
    assert b'"labels"' in (tmp_path / "job.json").read_bytes()
    assert claim(labels)
