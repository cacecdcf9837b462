import numpy as np
import pytest

from mmfish.io.labels import read_labels
from mmfish.io.masks import read_mask
from mmfish.io.media.frames import read_frame
from mmfish.synthetic import write_demo_set
from mmfish.synthetic.anatomy import ANATOMIES


@pytest.mark.parametrize("view", ["side", "top"])
def test_demo_set_round_trips(tmp_path, view):
    train, val = map(read_labels, write_demo_set(tmp_path / "new", view, train=20, val=3))
    assert (len(train.frames), len(val.frames), train.problems) == (20, 3, [])
    assert train.skeleton.names == ANATOMIES[view].skeleton.names
    counts = [len(frame.fish) for frame in train.frames]
    assert counts[-1] == 0 and all(3 <= count <= 7 for count in counts[:-1])

    first = train.frames[0]
    assert not np.array_equal(read_frame(first), read_frame(val.frames[0]))
    tail_bases = first.fish.keypoints[:, train.skeleton.get_index("tail_base")]
    x, y = tail_bases[np.isfinite(tail_bases).all(axis=1)].astype(int).T
    assert len(x) and read_mask(first)[y, x].all()


def test_seed_determines_files(tmp_path):
    paths = [write_demo_set(tmp_path / str(n), train=2, val=1, seed=n // 2)[0] for n in range(3)]
    assert paths[0].read_bytes() == paths[1].read_bytes() != paths[2].read_bytes()
