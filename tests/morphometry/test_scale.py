import cv2
import numpy as np
import pytest
from PIL import Image
from rendered_board import BOARD_MM, BoardView

from mmfish.apis.calibrate import calibrate
from mmfish.apis.marker import marker as write_marker_page
from mmfish.errors import MmfishError
from mmfish.geometry.tracing import trace_mask
from mmfish.io.media.images import read_image
from mmfish.morphometry.camera import Camera, reorient_points, reorient_size
from mmfish.morphometry.camera_files import read_camera
from mmfish.morphometry.marker import Marker
from mmfish.morphometry.measurer import FishMeasurer
from mmfish.morphometry.scale import Scale
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.structures import Fish

_ANGLES = np.radians(np.arange(360))
ELLIPSE = np.column_stack([300 + 170 * np.cos(_ANGLES), 300 + 70 * np.sin(_ANGLES)])
EXPECTED_SIZES = [340, 140, np.pi * 170 * 70]
CORNERS = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]) * BOARD_MM


def measure_ellipse(view, scale):
    fish = Fish.create(np.empty((1, 0, 2)), outlines=[trace_mask(view.render_mask(ELLIPSE))])
    [measurement] = FishMeasurer().measure_fish(fish, view.size, scale)
    return [
        measurement.millimeters[name] for name in ("length", "width", "area")
    ], measurement.flags


@pytest.mark.parametrize("marker", [Marker(), Marker(150, None)], ids=["charuco", "aruco"])
@pytest.mark.parametrize(("tilt", "towards"), [(0, 0), (20, 30), (35, 200)])
def test_marker_corrects_perspective(marker, tilt, towards):
    view = BoardView(tilt, towards)
    sizes, flags = measure_ellipse(
        view, ScaleSource(marker=marker).find_scale(view.render_image(marker))
    )
    assert (sizes, flags) == (pytest.approx(EXPECTED_SIZES, rel=0.005), [])


def test_small_distant_marker_is_flagged_weak_scale():
    view, marker = BoardView(20, 30), Marker(30, None)
    assert measure_ellipse(view, ScaleSource(marker=marker).find_scale(view.render_image(marker)))[
        1
    ] == ["weak_scale"]


def test_image_without_marker_has_no_scale():
    assert ScaleSource(marker=Marker()).find_scale(np.full((300, 400, 3), 200, np.uint8)) is None


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0]])
def test_board_corners_are_valid_in_either_winding_order(order):
    view = BoardView(35, 70, k1=-0.2)
    scale = Scale.from_board(view.project(CORNERS)[order], *BOARD_MM, view.camera)
    assert measure_ellipse(view, scale) == (pytest.approx(EXPECTED_SIZES, rel=0.005), [])


@pytest.mark.parametrize(
    ("order", "message"), [([0, 2, 1, 3], "follow one another"), ([1, 2, 3, 0], "next corner")]
)
def test_misordered_corners_are_rejected(order, message):
    with pytest.raises(MmfishError, match=message):
        Scale.from_board(BoardView(10).project(CORNERS)[order], *BOARD_MM)


def test_distortion_is_corrected_with_calibration_and_flagged_without(tmp_path):
    targets = [(280, 200), (0, 200), (280, 10), (0, 10), (140, 100)]
    for index, target in enumerate(targets):
        view = BoardView(25, 72 * index, k1=-0.25, target_mm=target)
        exif = Image.Exif()
        exif[0x0112] = [1, 6, 3, 1, 8][index]  # the orientation must not move the lens
        Image.fromarray(view.render_image(Marker())).save(
            tmp_path / f"{index}.jpg", quality=95, exif=exif
        )
    calibrate([tmp_path], tmp_path / "camera.json")
    camera = read_camera(tmp_path / "camera.json")

    view = BoardView(20, 30, k1=-0.25)
    photo = view.render_image(Marker())
    corrected = measure_ellipse(view, ScaleSource(marker=Marker(), camera=camera).find_scale(photo))
    assert corrected == (pytest.approx(EXPECTED_SIZES, rel=0.005), [])
    assert measure_ellipse(view, ScaleSource(marker=Marker()).find_scale(photo))[1] == [
        "weak_scale"
    ]


def test_printed_marker_has_nominal_size(tmp_path):
    write_marker_page(tmp_path / "marker.png")
    scale = ScaleSource(marker=Marker()).find_scale(read_image(tmp_path / "marker.png")[::4, ::4])
    with Image.open(tmp_path / "marker.png") as page:
        inch = np.array([[0, 0], [page.info["dpi"][0] / 4, 0]])
    assert np.linalg.norm(np.subtract(*scale.to_mm(inch))) == pytest.approx(25.4, rel=1e-3)


@pytest.mark.parametrize("dictionary", ["5X5_50", "DICT_5X5_50", "cv2.aruco.dict_5x5_50"])
@pytest.mark.parametrize("is_legacy", [False, True])
@pytest.mark.parametrize("squares", [(8, 6), (7, 6), (7, 5)])
def test_charuco_layouts_and_dictionary_spellings_give_same_scale(dictionary, is_legacy, squares):
    codes = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_50)
    board = cv2.aruco.CharucoBoard(squares, 24, 18, codes)
    board.setLegacyPattern(is_legacy)
    gray = np.pad(board.generateImage((squares[0] * 60, squares[1] * 60)), 40, constant_values=255)
    source = ScaleSource(marker=Marker(24, squares, dictionary))
    scale = source.find_scale(cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB))
    assert scale.to_mm(np.array([[40.0, 40], [340, 190]])).ravel() == pytest.approx(
        [0, 0, 120, 60], abs=0.1
    )


MATRIX = np.array([[530.0, 0, 330], [0, 545, 228], [0, 0, 1]])
DISTORTION = np.array([-0.26, 0.04, 0.004, -0.007, 0.01])


@pytest.mark.parametrize("orientation", range(2, 9))
def test_reoriented_camera_undistorts_same_sensor_positions(orientation):
    camera = Camera(MATRIX, np.r_[DISTORTION, 0, 0, 0, 0.003, 0.001, -0.002, 0.002], (640, 480))
    size = reorient_size(camera.size, 1, orientation)
    points = np.array([[30.0, 40], [600, 90], [200, 450]])
    rotated = camera.reorient(1, orientation, size)
    expected = reorient_points(camera.undistort(points), 1, orientation, size)
    actual = rotated.undistort(reorient_points(points, 1, orientation, size))
    assert (rotated.size, actual) == (size, pytest.approx(expected, abs=1e-3))


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
@pytest.mark.parametrize(
    ("keys", "size"),
    [(("camera_matrix", "distortion_coefficients"), (640, 480)), (("K", "D"), None)],
)
def test_opencv_calibration_is_read(tmp_path, suffix, keys, size):
    storage = cv2.FileStorage(str(tmp_path / f"camera{suffix}"), cv2.FILE_STORAGE_WRITE)
    for key, value in zip(keys, (MATRIX, DISTORTION[None]), strict=True):
        storage.write(key, value)
    for key, value in zip(("image_width", "image_height"), size or (), strict=False):
        storage.write(key, value)
    storage.release()
    camera = read_camera(tmp_path / f"camera{suffix}")
    assert camera.size == size
    assert camera.matrix == pytest.approx(MATRIX)
    assert camera.distortion == pytest.approx(DISTORTION)
    source = ScaleSource.from_options(1, camera=camera)
    source.check_image_size(tmp_path / "a.jpg", (640, 480))
    with pytest.raises(MmfishError, match=r"a\.jpg is 1280x960"):
        source.check_image_size(tmp_path / "a.jpg", (1280, 960))


@pytest.mark.parametrize(
    "text",
    [
        f'{{"matrix": {MATRIX.tolist()}, "distortion": {DISTORTION.tolist()}, "size": [640, 480]}}',
        "image_width: 640\nimage_height: 480\ndistortion_model: plumb_bob\n"
        f"camera_matrix:\n  rows: 3\n  cols: 3\n  data: {MATRIX.ravel().tolist()}\n"
        f"distortion_coefficients:\n  rows: 1\n  cols: 5\n  data: {DISTORTION.tolist()}\n",
    ],
    ids=["format 1", "ROS"],
)
def test_format_1_and_ros_camera_files_are_read(tmp_path, text):
    (tmp_path / "camera").write_text(text)
    camera = read_camera(tmp_path / "camera")
    assert (camera.size, camera.orientation) == ((640, 480), None)
    assert camera.matrix == pytest.approx(MATRIX)
    assert camera.distortion == pytest.approx(DISTORTION)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"images": []}', "matrix"),
        ('{"matrix": [1, 2], "distortion": [0, 0, 0, 0], "size": [4, 4]}', "3x3"),
        ("%YAML:1.0\nM1: [1]\nM2: [1]\n", "one camera, but its keys are M1, M2"),
        ("%YAML:1.0\nfisheye_model: 1\n", "fisheye"),
        ("length,weight\n1,2\n", "neither"),
        ("<a><b>", "neither"),
        ("", "neither"),
        ("PK\3\4\0\0", "neither"),
    ],
)
def test_invalid_camera_file_error_names_file_and_cause(tmp_path, text, message):
    (tmp_path / "lens.yml").write_text(text)
    with pytest.raises(MmfishError, match=rf"lens\.yml.*{message}"):
        read_camera(tmp_path / "lens.yml")


def test_marker_and_calibrate_do_not_replace_other_files(tmp_path):
    photo, labels = tmp_path / "tray.png", tmp_path / "labels.json"
    Image.new("L", (8, 8)).save(photo)
    labels.write_text("{}")
    content = photo.read_bytes()
    with pytest.raises(MmfishError, match=r"tray\.png.*overwrite"):
        write_marker_page(photo)
    with pytest.raises(MmfishError, match=r"labels\.json.*overwrite"):
        calibrate(photo, labels)
    assert (photo.read_bytes(), labels.read_text()) == (content, "{}")
    write_marker_page(photo, square_mm=5, overwrite=True)
    write_marker_page(photo, square_mm=6)
    with Image.open(photo) as page:
        assert page.width == (10 * 6 + 24) * 20
