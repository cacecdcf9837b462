import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from mmfish.io.frame_source import FrameSource
from mmfish.io.media.frames import read_frame, to_square_pixels
from mmfish.io.media.video import iter_video, read_frame_times, read_video_frames
from mmfish.structures import Fish, Frame, Problem

FRAME_COUNT = 30
CODECS = [
    ("a.mp4", "libx264"),
    ("a.mkv", "libx264"),
    ("a.avi", "libx264"),
    ("a.avi", "mjpeg"),
    ("a.mov", "mpeg4"),
    ("a.mts", "libx264"),
]


def write_video(path, codec, timestamps=range(FRAME_COUNT), audio_seconds=0, aspect_ratio=None):
    """Encode each frame's index as its brightness."""
    options = {"movflags": "faststart"} if path.suffix == ".mp4" else {}
    noise = np.random.default_rng(0).integers(0, 255, (FRAME_COUNT, 16, 64, 3), np.uint8)
    with av.open(str(path), "w", options=options) as container:
        container.metadata["title"] = "Aquarium"
        keyframes = {} if codec == "mjpeg" else {"g": "8", "sc_threshold": "0"}
        stream = container.add_stream(codec, rate=25, options=keyframes)
        stream.codec_context.width, stream.codec_context.height = 64, 48
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if aspect_ratio:
            stream.codec_context.sample_aspect_ratio = aspect_ratio
        if audio_seconds:
            audio = container.add_stream("pcm_s16le", rate=8000, layout="mono")
            for start in range(0, int(8000 * audio_seconds), 320):
                samples = av.AudioFrame.from_ndarray(np.zeros((1, 320), np.int16), layout="mono")
                samples.sample_rate, samples.pts = 8000, start
                container.mux(audio.encode(samples))
        for index, timestamp in enumerate(timestamps):
            pixels = np.vstack([np.full((32, 64, 3), 8 * index, np.uint8), noise[index]])
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = timestamp, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def decode_index(pixels):
    return round(pixels[:16].mean() / 8)


def read_video(path):
    """Return the frames and the problems."""
    items = list(FrameSource(path).iter_frames())
    problems = [item for item in items if isinstance(item, Problem)]
    return [item for item in items if not isinstance(item, Problem)], problems


@pytest.mark.parametrize(("name", "codec"), CODECS)
def test_indices_and_times_match_encoded_ones(tmp_path, name, codec):
    path = write_video(tmp_path / name, codec)
    frames, problems = read_video(path)
    assert not problems
    assert [(frame.video_index, decode_index(frame.pixels)) for frame in frames] == [
        (i, i) for i in range(FRAME_COUNT)
    ]
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(FRAME_COUNT) / 25)
    order = np.random.default_rng(0).permutation(FRAME_COUNT).tolist()
    *decoded, beyond = read_video_frames(path, [*order, FRAME_COUNT])
    assert beyond is None
    assert all(
        np.array_equal(pixels, frames[i].pixels) for pixels, i in zip(decoded, order, strict=True)
    )


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_frame_rate_gives_stream_times(tmp_path, name):
    timestamps = np.cumsum([0] + [1, 4, 2] * 5).tolist()
    frames, problems = read_video(write_video(tmp_path / name, "libx264", timestamps))
    assert not problems
    assert [frame.seconds for frame in frames] == pytest.approx(np.array(timestamps) / 25)


@pytest.mark.parametrize(("name", "codec"), CODECS[:4])
def test_truncated_video_yields_its_frames_and_a_problem(tmp_path, name, codec):
    path = write_video(tmp_path / name, codec)
    path.write_bytes(path.read_bytes()[: int(0.6 * path.stat().st_size)])
    frames, problems = read_video(path)
    assert 5 < len(frames) < FRAME_COUNT
    assert [decode_index(frame.pixels) for frame in frames[:5]] == [0, 1, 2, 3, 4]
    assert "cut short" in problems[-1]


def test_wrong_header_frame_count_loses_no_frame(tmp_path):
    path = write_video(tmp_path / "a.avi", "mjpeg")
    content = bytearray(path.read_bytes())
    content[content.index(b"avih") + 24] = content[content.index(b"strh") + 40] = 10
    path.write_bytes(content)
    assert len(read_video(path)[0]) == FRAME_COUNT


def test_frames_after_damaged_frame_keep_their_index(tmp_path):
    path = write_video(tmp_path / "a.mov", "mjpeg")
    with av.open(str(path)) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][12]
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes(size) + content[start + size :])
    frames, [problem] = read_video(path)
    assert [frame.video_index for frame in frames] == [i for i in range(FRAME_COUNT) if i != 12]
    assert all(decode_index(frame.pixels) == frame.video_index for frame in frames)
    assert "frames 12 to 12" in problem


def test_non_video_file_is_reported(tmp_path):
    (tmp_path / "a.mp4").write_text("no video")
    frames, [problem] = read_video(tmp_path / "a.mp4")
    assert not frames
    assert "a.mp4: it is not a video" in problem


@pytest.mark.parametrize(("name", "codec"), CODECS)
def test_late_start_with_halvings_gives_same_frames(tmp_path, name, codec):
    path = write_video(tmp_path / name, codec)
    full_size = list(iter_video(path))
    assert read_frame_times(path) == pytest.approx([frame.seconds for frame in full_size])
    assert not list(iter_video(path, FRAME_COUNT))
    for halved, frame in zip(iter_video(path, 19, halvings=2), full_size[19:], strict=True):
        assert (halved.index, halved.seconds, halved.size) == (frame.index, frame.seconds, (64, 48))
        assert halved.pixels.shape == (12, 16, 3)
        assert halved.pixels[:6].mean() == pytest.approx(frame.pixels[:24].mean(), abs=1.5)


def test_non_utf8_title_is_ignored(tmp_path):
    path = write_video(tmp_path / "a.avi", "mjpeg")
    assert b"Aquarium" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Aquarium", "Aquários".encode("latin-1")))
    frames, problems = read_video(path)
    assert (len(frames), problems) == (FRAME_COUNT, [])


@pytest.mark.parametrize("audio_seconds", [1.2, 3])
def test_truncation_is_detected_with_an_audio_track(tmp_path, audio_seconds):
    path = write_video(tmp_path / "a.mkv", "libx264", audio_seconds=audio_seconds)
    assert read_video(path)[1] == []
    path.write_bytes(path.read_bytes()[: int(0.3 * path.stat().st_size)])
    [problem] = read_video(path)[1]
    assert problem.kind == "truncated_video"


@pytest.mark.parametrize("codec", ["mjpeg", "libx264"])
def test_avi_with_dropped_frames_gives_stream_times(tmp_path, codec):
    timestamps = [*range(10), *range(20, 40)]
    path = write_video(tmp_path / "a.avi", codec, timestamps)
    frames, problems = read_video(path)
    assert problems == []
    assert [frame.seconds for frame in frames] == pytest.approx(np.array(timestamps) / 25)
    assert list(read_frame_times(path)) == pytest.approx(np.array(timestamps) / 25)


def test_avi_with_time_base_finer_than_frame_rate_is_complete(tmp_path):
    """`ffmpeg -c copy` writes such a file: its header counts two ticks for each frame."""
    source_path = write_video(tmp_path / "a.mov", "mpeg4")
    with av.open(str(source_path)) as source, av.open(str(tmp_path / "a.avi"), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        stream.time_base = Fraction(1, 50)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                target.mux(packet)
    with av.open(str(tmp_path / "a.avi")) as container:
        assert container.streams.video[0].frames > FRAME_COUNT
    frames, problems = read_video(tmp_path / "a.avi")
    assert problems == []
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(FRAME_COUNT) / 25)


@pytest.mark.parametrize("packet_index", [0, 5, 8, 9])
def test_seeking_matches_decoding_around_damaged_packet(tmp_path, packet_index):
    path = write_video(tmp_path / "a.mp4", "libx264")
    with av.open(str(path)) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][packet_index]
    content = path.read_bytes()
    path.write_bytes(content[:start] + bytes(size) + content[start + size :])
    frames, problems = read_video(path)
    assert {problem.kind for problem in problems} == {"damaged_frames"}
    assert (frames[-1].index, decode_index(frames[-1].pixels)) == (FRAME_COUNT - 1,) * 2
    for frame in frames:
        assert np.array_equal(next(read_video_frames(path, [frame.index])), frame.pixels)


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (1, -1), (-1, -1)])
def test_display_matrix_is_applied(tmp_path, is_transposed, signs):
    path = write_video(tmp_path / "a.mp4", "libx264", range(3))
    stored = read_video(path)[0][2].pixels
    matrix = np.diag(signs)[::-1] if is_transposed else np.diag(signs)
    (a, b), (c, d) = matrix * 2**16
    content = bytearray(path.read_bytes())
    struct.pack_into(">5i", content, content.index(b"tkhd") + 44, a, b, 0, c, d)
    (tmp_path / "oriented.mp4").write_bytes(content)

    frame = read_video(tmp_path / "oriented.mp4")[0][2]
    assert frame.size == frame.pixels.shape[1::-1] == ((48, 64) if is_transposed else (64, 48))
    points = np.indices((64, 48)).reshape(2, -1).T
    displayed = points @ matrix  # ISO/IEC 14496-12 multiplies row vectors
    displayed -= displayed.min(axis=0)
    assert np.array_equal(frame.pixels[tuple(displayed.T[::-1])], stored[tuple(points.T[::-1])])
    assert np.array_equal(next(read_video_frames(tmp_path / "oriented.mp4", [2])), frame.pixels)


def test_anamorphic_frames_and_their_labels_get_square_pixels(tmp_path):
    path = write_video(tmp_path / "a.mp4", "libx264", aspect_ratio=Fraction(3, 2))
    frame = read_video(path)[0][4]
    assert frame.size == frame.pixels.shape[1::-1] == (96, 48)
    assert next(iter_video(path, halvings=1)).pixels.shape == (24, 48, 3)

    corners = np.array([[10.0, 10], [30, 10], [30, 40], [10, 40]])
    fish = Fish.create(
        [corners],
        boxes=[[10, 10, 30, 40]],
        rotated_boxes=[[20, 25, 40, 10, 0]],
        outlines=[[corners]],
    )
    labeled = to_square_pixels(Frame(path, 64, 48, fish, 1, video_index=4))
    assert np.array_equal(read_frame(labeled), frame.pixels)
    assert labeled.fish.boxes.tolist() == [[15, 10, 45, 40]]
    assert labeled.fish.rotated_boxes[0] == pytest.approx([30, 25, 60, 10, 0], abs=1e-3)
    assert np.array_equal(labeled.fish.keypoints[0], corners * [1.5, 1])
    assert np.array_equal(labeled.fish.outlines[0][0], corners * [1.5, 1])
    assert to_square_pixels(labeled) is labeled
