"""Seeking must give the frames and times of an in-order decode. The oracle is plain PyAV."""

import random
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest

from mmfish.io.media import video_decoder
from mmfish.io.media.video import iter_video, read_frame_times, read_video_frames

CONTAINERS = {
    "libx264": ["mp4", "mov", "mkv", "avi", "ts", "m2ts", "flv", "h264"],
    "libx265": ["mp4", "mkv", "ts", "hevc"],
    "mpeg4": ["mp4", "mkv", "avi", "ts"],
    "mpeg2video": ["mpg", "ts", "mkv", "avi", "m2v"],
    "libvpx": ["webm", "avi"],
    "libvpx-vp9": ["webm", "mp4"],
    "wmv2": ["wmv"],
    "mjpeg": ["avi", "mov"],
    "ffv1": ["mkv", "avi"],
}
FORMATS = [(codec, suffix) for codec, suffixes in CONTAINERS.items() for suffix in suffixes]
TEXTURE = np.random.default_rng(0).integers(0, 255, (12, 80, 3), np.uint8).repeat(4, 0).repeat(4, 1)


def encode_video(path, codec, options, timestamps):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, options=options, width=64, height=48)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        for index, timestamp in enumerate(timestamps):
            pixels = np.ascontiguousarray(TEXTURE[:, 2 * index : 2 * index + 64])
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts, frame.time_base = timestamp, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def draw_gop_options(codec, rng):
    """Draw the GOP size, the number of B-frames, and whether GOPs are open."""
    size, b_frames, is_open = rng.choice([4, 7, 12, 99]), rng.choice([0, 1, 3]), rng.randint(0, 1)
    common = f"keyint={size}:min-keyint={size}:scenecut=0:bframes={b_frames}:open-gop={is_open}"
    if codec == "libx264":
        return {"x264-params": f"{common}:b-adapt=0:intra-refresh={int(rng.random() < 0.15)}"}
    if codec == "libx265":
        return {"x265-params": f"{common}:b-adapt=0:log-level=none:pools=none", "preset": "fast"}
    if codec in ("mpeg4", "mpeg2video"):
        flags = {} if is_open else {"flags": "+cgop"}
        return {"g": str(size), "bf": str(b_frames), "sc_threshold": "1000000000", **flags}
    return {"g": str(size)}


def decode_with_pyav(path):
    frames = []
    with av.open(str(path)) as container:
        for packet in container.demux(video=0):
            with suppress(av.InvalidDataError):
                frames += [frame.to_ndarray(format="rgb24") for frame in packet.decode()]
    return frames


def assert_seeking_matches_decoding(path, rng):
    expected, frames = decode_with_pyav(path), list(iter_video(path))
    assert [item for item in frames if isinstance(item, str)] == []
    assert [frame.index for frame in frames] == list(range(len(expected)))
    assert np.array_equal([frame.pixels for frame in frames], expected)
    assert list(read_frame_times(path)) == pytest.approx([frame.seconds for frame in frames])

    order = rng.sample(range(len(expected)), len(expected))
    *decoded, past_end = read_video_frames(path, [*order, len(expected)])
    assert past_end is None
    pairs = zip(order, decoded, strict=True)
    assert [index for index, pixels in pairs if not np.array_equal(pixels, expected[index])] == []

    start = rng.randrange(1, len(expected))
    resumed = list(iter_video(path, start))
    assert np.array_equal([frame.pixels for frame in resumed], expected[start:])
    assert [(frame.index, frame.seconds) for frame in resumed] == [
        (frame.index, frame.seconds) for frame in frames[start:]
    ]
    return frames


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("codec", "suffix"), FORMATS)
def test_seeking_matches_in_order_decoding(tmp_path, codec, suffix, seed):
    if codec not in av.codecs_available:
        pytest.skip(f"this build of PyAV has no {codec}")
    rng = random.Random(f"{codec} {suffix} {seed}")
    is_variable_rate = suffix in ("mp4", "mkv", "webm", "ts") and rng.random() < 0.5
    steps = [rng.choice([1, 1, 3]) if is_variable_rate else 1 for _ in range(rng.randint(20, 36))]
    timestamps = np.cumsum([0, *steps])
    path = tmp_path / f"tank.{suffix}"
    encode_video(path, codec, draw_gop_options(codec, rng), timestamps.tolist())
    frames = assert_seeking_matches_decoding(path, rng)
    assert [frame.seconds for frame in frames] == pytest.approx(timestamps / 25)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video", "mpeg4"])
@pytest.mark.parametrize("edit", ["starts_mid_gop", "concatenated"])
def test_seeking_in_edited_transport_stream(tmp_path, codec, edit, seed):
    rng = random.Random(f"{codec} {edit} {seed}")
    options = draw_gop_options(codec, rng)
    options = {key: value.replace("99", "9") for key, value in options.items()}
    content = encode_video(tmp_path / "whole.ts", codec, options, range(36)).read_bytes()
    if edit == "concatenated":
        content *= 2
    else:
        with av.open(str(tmp_path / "whole.ts")) as container:
            offsets = [packet.pos for packet in container.demux()]
        content = content[: offsets[0]] + content[offsets[rng.randint(1, 3)] :]
    (tmp_path / "edited.ts").write_bytes(content)
    assert_seeking_matches_decoding(tmp_path / "edited.ts", rng)


@pytest.mark.parametrize(
    ("suffix", "frame_count", "flags"),
    [("avi", 33, {}), ("mpg", 35, {"flags": "+cgop"})],
    ids=["last GOP has only leading frames", "duplicate timestamps"],
)
def test_seeking_in_short_mpeg2_gops(tmp_path, suffix, frame_count, flags):
    options = {"g": "4", "bf": "3", "sc_threshold": "1000000000", **flags}
    path = encode_video(tmp_path / f"tank.{suffix}", "mpeg2video", options, range(frame_count))
    assert_seeking_matches_decoding(path, random.Random(0))


def test_seeking_among_keyframes_that_share_a_byte_offset(tmp_path):
    path = encode_video(tmp_path / "tank.wmv", "wmv2", {"g": "1", "qmin": "31"}, range(60))
    assert_seeking_matches_decoding(path, random.Random(0))


def test_seeking_in_palette_avi(tmp_path):
    palette = np.array([(255, level, 255 - level, 0) for level in range(256)], np.uint8)
    with av.open(str(tmp_path / "tank.avi"), "w") as container:
        stream = container.add_stream("rawvideo", rate=25, width=64, height=48, pix_fmt="pal8")
        for index in range(8):
            indices = np.full((48, 64), 20 * index + 10, np.uint8)
            frame = av.VideoFrame.from_ndarray((indices, palette), format="pal8")
            container.mux(stream.encode(frame))
    assert_seeking_matches_decoding(tmp_path / "tank.avi", random.Random(0))
    [pixels] = read_video_frames(tmp_path / "tank.avi", [5])
    assert pixels[0, 0].tolist() == [110, 145, 0]


def encode_golomb(value):
    return f"{value + 1:b}".zfill(2 * (value + 1).bit_length() - 1)


def pack_bits(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


def write_field_coded_video(path, frame_count):
    """Write 16 x 32 H.264 with one packet per field (PAFF), which no PyAV encoder produces."""
    ue = encode_golomb
    sequence = f"{77:08b}{0:08b}{30:08b}{ue(0) * 2}{ue(2)}{ue(1)}0{ue(0) * 2}00100" + "1"
    picture = f"{ue(0) * 2}00{ue(0) * 3}000{ue(0) * 3}000" + "1"
    start_code = b"\0\0\0\1"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", rate=25, width=16, height=32)
        for field in range(2 * frame_count):
            is_idr = field % 12 == 0
            header = f"{ue(0)}{ue(7)}{ue(0)}{field % 12 // 2:04b}1{field % 2}"
            header += (ue(field // 12) + "00") if is_idr else "0"
            macroblock = bytes([30 + 4 * field] * 256 + [128] * 128)  # I_PCM: raw samples
            units = [b"\x67" + pack_bits(sequence), b"\x68" + pack_bits(picture)] if is_idr else []
            slice_start = (b"\x65" if is_idr else b"\x61") + pack_bits(header + ue(0) + ue(25))
            units.append(slice_start + macroblock + b"\x80")
            packet = av.Packet(b"".join(start_code + unit for unit in units))
            packet.stream, packet.time_base = stream, Fraction(1, 50)
            packet.pts = packet.dts = field
            packet.is_keyframe = is_idr
            container.mux(packet)


def test_seeking_in_field_coded_h264(tmp_path):
    write_field_coded_video(tmp_path / "tank.mts", 20)
    frames = assert_seeking_matches_decoding(tmp_path / "tank.mts", random.Random(0))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(20) / 25)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts"])
def test_late_start_does_not_decode_earlier_frames(tmp_path, monkeypatch, suffix):
    options = {"x264-params": "keyint=10:scenecut=0"}
    path = encode_video(tmp_path / f"tank.{suffix}", "libx264", options, range(100))
    decode, decoded = video_decoder.VideoDecoder._decode_packets, []

    def record_frames(*arguments):
        for item in decode(*arguments):
            decoded.append(item)
            yield item

    monkeypatch.setattr(video_decoder.VideoDecoder, "_decode_packets", record_frames)
    assert [frame.index for frame in iter_video(path, 95)] == [95, 96, 97, 98, 99]
    assert len(decoded) < 20
