import pickle

import cv2
import numpy as np
import pytest

from mmfish.apis.calibrate import calibrate
from mmfish.errors import MmfishError
from mmfish.io.media.images import write_image
from mmfish.morphometry.calibration.checkerboard import Checkerboard
from mmfish.morphometry.calibration.fitting import fit_camera, fit_rig
from mmfish.morphometry.calibration.rig import StereoRig
from mmfish.morphometry.camera import Camera
from mmfish.morphometry.camera_files import encode_camera, read_camera, read_rig
from mmfish.morphometry.marker import Marker

SIZE = (480, 360)
MATRIX = np.array([[420.0, 0, 243], [0, 424, 176], [0, 0, 1]])
DISTORTION = np.array([-0.2, 0.05, 0, 0, 0])
CAMERA = Camera(MATRIX, DISTORTION, SIZE)
ROTATION = cv2.Rodrigues(np.array([0.02, 0.15, -0.01]))[0]
RIG = StereoRig(CAMERA, CAMERA, ROTATION, np.array([-80.0, 2, 5]))
POINTS = np.array([[0.0, 0, 900], [-150, 90, 700], [200, -120, 1100]])
PLANE = np.indices((7, 5)).T.reshape(-1, 2) * 24.0
CHECKERBOARD = np.kron(np.indices((6, 8)).sum(axis=0) % 2 * 255, np.ones((48, 48))).astype("u1")


def list_board_poses(count, distance=450):
    """Return (3, 3) matrices that map a board's (x, y, 1) to left camera coordinates."""
    poses = []
    for angle in np.linspace(0, 2 * np.pi, count, endpoint=False):
        direction = np.array([np.cos(angle), np.sin(angle), 0])
        axes = cv2.Rodrigues(0.45 * direction)[0][:, :2]
        poses.append(np.c_[axes, [0, 0, distance] + 60 * direction - axes @ [96, 72]])
    return poses


def project_board(rig, pose):
    return rig.project(np.c_[PLANE, np.ones(len(PLANE))] @ pose.T)


def render_board(texture, pose, side):
    """`texture` has 2 pixels per mm."""
    pose = ROTATION @ pose + np.outer(RIG.translation, [0, 0, 1]) if side else pose
    points = CAMERA.unproject(np.indices(SIZE).T + 0.5) @ np.linalg.inv(pose).T
    pixels = (2 * points[:, :2] / points[:, 2:] - 0.5).reshape(*SIZE[::-1], 2).astype("f4")
    gray = cv2.remap(cv2.GaussianBlur(texture, (0, 0), 1), pixels, None, 1, borderValue=255)
    return cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB)


def test_checkerboard_pairs_recover_rig_and_report_rejected_views(tmp_path):
    texture, poses = CHECKERBOARD, list_board_poses(7)
    for index, pose in enumerate(poses):
        write_image(tmp_path / "a" / f"left{index}.png", render_board(texture, pose, 0))
        right_pose = poses[1] if index == 0 else pose  # the first pair is not simultaneous
        write_image(tmp_path / "b" / f"right{index}.png", render_board(texture, right_pose, 1))
    write_image(tmp_path / "a" / "left9.png", np.full((360, 480, 3), 128, np.uint8))
    options = {"right": tmp_path / "b", "checkerboard": (7, 5)}
    with pytest.raises(MmfishError, match="square_mm"):
        calibrate(tmp_path / "a", **options)
    result = calibrate(tmp_path / "a", tmp_path / "rig.json", square_mm=24, **options)
    assert sorted(name[-9:] for name in result.rejected) == ["left0.png", "left9.png"]
    assert result.view_count == 6 and result.reprojection_error < 0.15
    assert 0.15 < result.coverage < 0.5
    rig = read_rig(tmp_path / "rig.json")
    assert rig.baseline_mm == pytest.approx(RIG.baseline_mm, rel=0.01)
    assert rig.rotation == pytest.approx(ROTATION, abs=0.01)


def test_two_videos_are_paired_by_their_time_offset(tmp_path):
    poses, paths = list_board_poses(6), [tmp_path / "left.avi", tmp_path / "right.avi"]
    for side, path in enumerate(paths):
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 10, SIZE)
        for pose in poses[: 2 * side] + poses:  # the right video starts two frames earlier
            writer.write(render_board(CHECKERBOARD, pose, side))
        writer.release()
    result = calibrate(paths[0], right=paths[1], checkerboard=(7, 5), square_mm=24, time_offset=0.2)
    assert result.view_count == 6
    assert result.camera.baseline_mm == pytest.approx(RIG.baseline_mm, rel=0.02)


def test_side_by_side_charuco_frames_recover_baseline(tmp_path):
    marker = Marker(30, (7, 5))
    for index, pose in enumerate(list_board_poses(4, distance=380)):
        views = [render_board(marker.render_image(2), pose, side) for side in (0, 1)]
        write_image(tmp_path / f"{index}.png", np.hstack(views))
    result = calibrate(tmp_path, side_by_side=True, marker=marker)
    assert result.camera.baseline_mm == pytest.approx(RIG.baseline_mm, rel=0.02)


def test_fisheye_fit_recovers_lens_and_is_stored(tmp_path):
    matrix = MATRIX * [[0.4, 1, 1], [1, 0.4, 1], [1, 1, 1]]
    lens = Camera(matrix, np.array([0.05, -0.02, 0, 0]), SIZE, is_fisheye=True)
    rig = StereoRig(lens, lens, ROTATION, RIG.translation)
    views = [(project_board(rig, pose)[0], PLANE) for pose in list_board_poses(8, distance=150)]
    views[2] = views[2][0] + np.random.default_rng(0).normal(0, 2, PLANE.shape), PLANE
    fitted, errors = fit_camera(views, SIZE, is_fisheye=True)
    assert 2 not in errors and max(errors.values()) < 0.01
    (tmp_path / "lens.json").write_bytes(encode_camera(fitted))
    stored = read_camera(tmp_path / "lens.json")
    assert stored.project(POINTS) == pytest.approx(lens.project(POINTS), abs=0.05)
    assert stored.distort(stored.undistort(views[0][0])) == pytest.approx(views[0][0], abs=1e-3)


def test_reversed_corner_order_in_some_right_views_is_resolved():
    pairs = []
    for index, pose in enumerate(list_board_poses(6)):
        left, right = project_board(RIG, pose)
        pairs.append((left, right[::-1] if index % 3 else right, PLANE))
    rig, errors = fit_rig(CAMERA, CAMERA, pairs, Checkerboard((7, 5), 24).list_symmetries())
    assert len(errors) == 6 and rig.translation == pytest.approx(RIG.translation, abs=0.05)


def write_storage(path, **arrays):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for key, value in arrays.items():
        storage.write(key, value)
    storage.release()
    return path


INTRINSICS = {"M1": MATRIX, "D1": DISTORTION, "M2": MATRIX, "D2": DISTORTION}


@pytest.mark.parametrize("suffix", [".yml", ".xml"])
def test_opencv_pair_needs_extrinsics_and_a_plausible_unit(tmp_path, suffix):
    path = write_storage(tmp_path / f"intrinsics{suffix}", **INTRINSICS)
    with pytest.raises(MmfishError, match=r"intrinsics.*rotation `R` and translation"):
        read_rig(path, "m")
    write_storage(tmp_path / f"extrinsics{suffix}", R=ROTATION, T=RIG.translation / 1000)
    with pytest.raises(MmfishError, match=r"0\.08018 units apart.*camera_unit"):
        read_rig(path)
    with pytest.raises(MmfishError, match="Check the unit"):
        read_rig(path, "mm")
    assert read_rig(path, "m").project(POINTS) == pytest.approx(RIG.project(POINTS))


def test_quoted_image_size_is_read(tmp_path):
    text = (
        f'K: {MATRIX.ravel().tolist()}\nD: [0, 0, 0, 0]\nimage_width: "480"\nimage_height: "360"\n'
    )
    (tmp_path / "camera.yml").write_text(text)
    assert read_camera(tmp_path / "camera.yml").size == SIZE


def test_npz_is_read_without_unpickling(tmp_path, monkeypatch):
    monkeypatch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
    arrays = {f"cameraMatrix{side}": MATRIX for side in "LR"}
    arrays |= {f"distCoeffs{side}": DISTORTION[None] for side in "LR"}
    objects = np.array([{"R": ROTATION}], object)
    np.savez(tmp_path / "rig.npz", R=ROTATION, T=RIG.translation, notes=objects, **arrays)
    assert read_rig(tmp_path / "rig.npz", "mm").project(POINTS) == pytest.approx(
        RIG.project(POINTS)
    )
    np.savez(tmp_path / "objects.npz", calibration=objects)
    with pytest.raises(MmfishError, match=r"objects\.npz.*pickled"):
        read_rig(tmp_path / "objects.npz", "mm")


@pytest.mark.parametrize("handedness", [1, -1])
def test_stereomorph_coefficients_project_like_the_dlt_equations(tmp_path, handedness):
    skewed = MATRIX + np.array([[0, 6, 0], [0, 0, 0], [0, 0, 0]])
    world_to_left = np.diag([10.0, 10, 10 * handedness, 1])  # the world is in centimeters
    world_to_left[:3, 3] = 30, -20, 800
    poses = np.eye(3, 4), np.c_[ROTATION, RIG.translation]
    projections = [skewed @ pose @ world_to_left for pose in poses]
    columns = np.array([p.ravel()[:11] / p[2, 3] for p in projections]).T
    rows = "\n".join(f"\t\t{left}\t{right}" for left, right in columns)
    text = (
        "<calibration type=list>\n\t<sq.size type=vector >2.5 cm</sq.size>\n"
        f"\t<cal.coeff rownames=FALSE colnames=TRUE >\n\t\tL\tR\n{rows}\n\t</cal.coeff>\n"
    )
    (path := tmp_path / "calibration.txt").write_text(text)
    expected = np.array([np.c_[POINTS, [1, 1, 1]] @ (skewed @ pose).T for pose in poses])
    assert read_rig(path).project(POINTS) == pytest.approx(expected[..., :2] / expected[..., 2:])
    with pytest.raises(MmfishError, match="is in cm"):
        read_rig(path, "m")

    center, size = np.array([252, 170]), "<img.size >\n480\t360\n480\t360\n</img.size>"
    lenses = "<undistort.params >\n" + "252\t170\t0.2\t0.08\tNA\tNA\tNA\n" * 2
    path.write_text(f"{text}{size}{lenses}</undistort.params>")
    offsets = read_rig(path).project(POINTS) - center
    squares = (offsets**2).sum(axis=2, keepdims=True) / ((SIZE - center) ** 2).sum()
    undistorted = center + offsets * (1 + 0.2 * squares + 0.08 * squares**2)
    assert undistorted == pytest.approx(expected[..., :2] / expected[..., 2:], abs=0.1)
    path.write_text(f"{text}{lenses}</undistort.params>")
    with pytest.raises(MmfishError, match=r"needs img\.size"):
        read_rig(path)


def test_format_2_camera_opens_and_is_not_a_pair(tmp_path):
    (path := tmp_path / "camera.json").write_text(
        f'{{"matrix": {MATRIX.tolist()}, "distortion": {DISTORTION.tolist()}, '
        '"size": [480, 360], "orientation": 6, "format_version": 2}'
    )
    assert (read_camera(path).orientation, read_camera(path).is_fisheye) == (6, False)
    with pytest.raises(MmfishError, match=r"camera\.json.*one camera"):
        read_rig(path)
