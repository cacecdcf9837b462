"""Frame-accurate decoding and seeking with PyAV.

Frame N is the Nth frame of an in-order decode; frames lost to damage keep their numbers. Seeking
needs the number of each keyframe. Where each packet yields one frame, the packets give it. Any
other stream is decoded once to find it.
"""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.format import Flags

from mmfish.errors import MmfishError
from mmfish.io.files import get_file_version
from mmfish.io.media.image_headers import check_pixel_count

DEFAULT_FRAME_RATE = 25  # FFmpeg's default, for a stream that declares none
_MAX_REORDERED_FRAMES = 16  # the limit of H.264 and HEVC
_MAX_NOT_CODED_BYTES = 8  # an MPEG-4 "not coded" frame is a start code and a few bits
# Before version 19, which Python 3.10 cannot install, PyAV fails on a title that is not UTF-8.
_OPEN_ARGUMENTS: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class NumberedFrame(NamedTuple):
    """A frame as the decoder outputs it."""

    number: int  # in display order
    seconds: float
    packet_number: int  # of the packet that coded it, in decoding order
    frame: av.VideoFrame


class _Keyframe(NamedTuple):
    number: int
    packet_number: int
    timestamp: int | None  # to pass to the demuxer's seek
    byte_offset: int | None
    identity: tuple[int | None, int]  # timestamp and size; packets may share a `byte_offset`


@dataclass
class VideoIndex:
    """The time of each frame, and the keyframes at which decoding can start."""

    times: Sequence[float]
    keyframes: list[_Keyframe]  # without the first, which is reached by reopening the file
    is_exact: bool  # False if a keyframe's number omits the frames that an open GOP shows before it

    def find_keyframe(self, number: int) -> _Keyframe | None:
        """Return the last keyframe at or before frame `number`."""
        position = bisect_right(self.keyframes, number, key=lambda keyframe: keyframe.number)
        return self.keyframes[position - 1] if position else None


class VideoDecoder:
    """An open video file. Use it as a context manager."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._open_container()
        self.frame_rate = float(self.stream.guessed_rate or DEFAULT_FRAME_RATE)
        self.is_avi = self.container.format.name == "avi"
        flags = self.container.format.flags
        self._is_raw_stream = flags & Flags.no_timestamps.value
        self.is_headerless = self._is_raw_stream or flags & Flags.ts_discont.value
        self.skipped_start_count = 0  # packets before the first frame that can be decoded
        self._start_timestamp = self.stream.start_time or 0
        self._time_base = self.stream.time_base.numerator, self.stream.time_base.denominator
        # AVI stores decoding times only, so a reordered frame's own packet has the wrong time.
        self._has_decoding_times = self.is_avi and self.stream.codec_context.has_b_frames
        self._decoder_delay = 0  # in packets; measured at the first frame

    def __enter__(self) -> VideoDecoder:
        return self

    def __exit__(self, *exception: object) -> None:
        self.container.close()

    def decode_from(self, number: int = 0) -> Iterator[NumberedFrame]:
        """Decode to the end, starting at a keyframe that is not after frame `number`."""
        if number > 0:
            index = read_video_index(self.path)
            while keyframe := index.find_keyframe(number):
                frames = self._decode_from_keyframe(keyframe, index)
                if (first := next(frames, None)) is None:
                    index.keyframes = [other for other in index.keyframes if other != keyframe]
                elif first.number <= number:
                    return chain([first], frames)
                else:
                    number = keyframe.number - 1
        self._rewind_stream()
        return self._decode_packets(self._demux_packets())

    def _open_container(self) -> None:
        try:
            # The whitelist stops a playlist with a video's suffix from fetching what it lists.
            self.container: Any = av.open(
                str(self.path.absolute()),
                container_options={"protocol_whitelist": "file"},
                **_OPEN_ARGUMENTS,
            )
        except av.FFmpegError as error:
            is_system_error = isinstance(error, OSError)
            cause = error.strerror if is_system_error else "it is not a video, or is cut short"
            raise MmfishError(f"Cannot read {self.path}: {cause}.") from error
        try:
            streams = self.container.streams.video
            if not streams or streams[0].codec_context is None:
                raise MmfishError(f"{self.path} holds no video that can be decoded.")
            self.stream: Any = streams[0]
            codec = self.stream.codec_context
            check_pixel_count(self.path, (codec.width, codec.height))
        except MmfishError:
            self.container.close()
            raise
        self._is_at_start = True
        self.last_packets: dict[int, Any] = {}  # by stream index, for the other streams

    def _rewind_stream(self) -> None:
        if not self._is_at_start:
            self.container.close()
            self._open_container()

    def _demux_packets(self) -> Iterator[Any]:
        self._is_at_start = False
        video_index = self.stream.index
        try:
            for packet in self.container.demux(*self.container.streams):
                if packet.size and packet.stream.index == video_index:
                    yield packet
                elif packet.pts is not None:
                    self.last_packets[packet.stream.index] = packet
        except av.FFmpegError:
            return  # a truncated file, which is detected from its missing frames

    def _get_timestamp(self, packet: Any) -> int | None:
        if self._is_raw_stream:
            return None
        return packet.dts if self.is_avi else packet.pts

    def _describe_keyframe(self, packet_number: int, packet: Any) -> _Keyframe:
        seek_timestamp = packet.pts if packet.dts is None else packet.dts
        identity = self._get_timestamp(packet), packet.size
        return _Keyframe(0, packet_number, seek_timestamp, packet.pos, identity)

    def _to_seconds(self, timestamp: int | None, number: int) -> float:
        if timestamp is None:
            return number / self.frame_rate
        return (timestamp - self._start_timestamp) * self._time_base[0] / self._time_base[1]

    def _infer_display_time(self, decoding_times: Sequence[int], position: int) -> float:
        """A frame is shown at the decoding time of the packet that releases it from the decoder."""
        releasing = min(position + self._decoder_delay, len(decoding_times) - 1)
        offset = (position - releasing) / self.frame_rate
        return max(self._to_seconds(decoding_times[releasing], 0) + offset, 0)

    def _decode_packets(
        self, packets: Iterator[Any], first_packet_number: int = 0
    ) -> Iterator[NumberedFrame]:
        """Number the frames from 0, leaving a gap for each frame that is lost to damage."""
        pending: dict[int, int | None] = {}  # timestamps of the packets that have no frame yet
        decoding_times = array("q")
        display_position = -1  # among all packets, including those without a frame
        lost: set[int] = set()
        number, has_keyframe, last_error = 0, False, None
        # The final None flushes the decoder.
        for packet_number, packet in enumerate(chain(packets, [None]), first_packet_number):
            if packet is not None:
                has_keyframe |= packet.is_keyframe
                if not packet.is_discard:
                    pending[packet_number] = self._get_timestamp(packet)
                    if self._has_decoding_times:
                        decoding_times.append(packet.dts or 0)
                packet.pts = packet_number  # the decoder copies it to the frame
            try:
                frames = self.stream.codec_context.decode(packet)
            except av.FFmpegError:
                frames = []
                # A broadcast or raw stream may start inside a GOP, which is not damage.
                if has_keyframe or not self.is_headerless:
                    last_error = packet_number
            for frame in frames:
                source = packet_number if frame.pts is None else frame.pts
                if source in lost:  # output out of order after an error; its number is used up
                    continue
                timestamp = pending.pop(source, None)
                is_ordered = frame.key_frame or not self.stream.codec_context.has_b_frames
                dropped = [
                    other
                    for other, other_timestamp in pending.items()
                    if (other < source and is_ordered)
                    # In an intact stream, a later packet with an earlier time is a timestamp reset.
                    or (
                        (other < source or last_error is not None)
                        and self._is_shown_before(other_timestamp, timestamp)
                    )
                ]
                if last_error is not None:
                    lost.update(dropped)
                    number += len(dropped)
                elif not number:
                    self.skipped_start_count = len(dropped)
                for dropped_number in dropped:
                    del pending[dropped_number]
                if frame.key_frame and last_error is not None and last_error < source:
                    last_error = None
                if display_position < 0:
                    self._decoder_delay = len(pending)
                display_position += len(dropped) + 1
                if self._has_decoding_times:
                    seconds = self._infer_display_time(decoding_times, display_position)
                else:
                    seconds = self._to_seconds(timestamp, number)
                yield NumberedFrame(number, seconds, source, frame)
                number += 1

    def _is_shown_before(self, timestamp: int | None, other: int | None) -> bool:
        is_known = timestamp is not None and other is not None and not self._has_decoding_times
        return is_known and timestamp < other  # type: ignore[operator]

    def _seek_packet(self, keyframe: _Keyframe, index: VideoIndex) -> Iterator[Any]:
        """Return the packets from `keyframe` on. A demuxer's seek may land before or after it."""
        previous = index.find_keyframe(keyframe.number - 1)
        for timestamp in (keyframe.timestamp, previous and previous.timestamp):
            if timestamp is None or keyframe.byte_offset is None:
                continue
            try:
                self.container.seek(timestamp, stream=self.stream)
            except av.FFmpegError:
                break
            packets = self._demux_packets()
            for packet in packets:
                identity = self._get_timestamp(packet), packet.size
                if packet.pos == keyframe.byte_offset and identity == keyframe.identity:
                    return chain([packet], packets)
                if (packet.pos or 0) > keyframe.byte_offset:
                    break
        self._is_at_start = False
        self._rewind_stream()
        return islice(self._demux_packets(), keyframe.packet_number, None)

    def _decode_from_keyframe(
        self, keyframe: _Keyframe, index: VideoIndex
    ) -> Iterator[NumberedFrame]:
        """Yield nothing if decoding cannot start there, as with H.264 intra refresh."""
        if self._is_at_start and _has_palette(self.stream.codec_context):
            # Only the first packet carries the palette.
            next(self._decode_packets(self._demux_packets()), None)
        frames = self._decode_packets(self._seek_packet(keyframe, index), keyframe.packet_number)
        # The leading frames of an open GOP refer to the previous GOP, so their pixels are wrong.
        head = islice(frames, _MAX_REORDERED_FRAMES + 1)
        first = next(
            dropwhile(lambda item: item.packet_number != keyframe.packet_number, head), None
        )
        if first is None:
            return
        offset = keyframe.number - first.number
        if not index.is_exact:
            leading_count, frames = _count_leading_frames(first, frames, len(index.times))
            offset += leading_count
        for item in chain([first], frames):
            number = item.number + offset
            seconds = index.times[number] if number < len(index.times) else item.seconds
            yield NumberedFrame(number, seconds, item.packet_number, item.frame)

    def build_index(self) -> VideoIndex:
        """Index the stream from its packets if possible, and otherwise by decoding it."""
        return self._index_packets() or self._index_frames()

    def _index_packets(self) -> VideoIndex | None:
        """Return None unless each packet yields one frame and the timestamps order the frames."""
        frames = self.decode_from(0)
        first = next(frames, None)
        codec = self.stream.codec_context
        if first is None:
            return VideoIndex([], [], is_exact=True)
        # H.264 may code each field as a packet, and a palette may change at any frame.
        is_field_coded = codec.name == "h264" and first.frame.interlaced_frame
        if first.number or is_field_coded or _has_palette(codec):
            return None
        if self._has_decoding_times and (
            first.packet_number or _count_leading_frames(first, frames, 1)[0]
        ):
            return None
        self._rewind_stream()
        timestamps, keyframes, last_dts, has_edit_list = array("q"), [], None, False
        for packet_number, packet in enumerate(self._demux_packets()):
            timestamp = self._get_timestamp(packet)
            if timestamp is None or _is_hidden(packet, codec.name):
                return None
            if packet_number > first.packet_number and packet.is_keyframe:
                if last_dts is not None and timestamp <= last_dts:
                    return None  # the timestamps restart, as in concatenated recordings
                keyframes.append((timestamp, self._describe_keyframe(packet_number, packet)))
            if packet_number == first.packet_number:
                first_timestamp = timestamp
                # An edit list hides frames exactly. Otherwise, what decodes here is unpredictable.
                if not (has_edit_list or packet.is_keyframe):
                    return None
            has_edit_list |= packet.is_discard
            if not packet.is_discard:
                timestamps.append(timestamp)
            last_dts = timestamp if packet.dts is None else packet.dts
        shown = sorted(timestamp for timestamp in timestamps if timestamp >= first_timestamp)
        if len(set(shown)) < len(shown):
            return None  # FFmpeg guesses the timestamps that an MPEG program stream omits
        if self._has_decoding_times:
            times = (self._infer_display_time(shown, number) for number in range(len(shown)))
        else:
            times = (self._to_seconds(timestamp, 0) for timestamp in shown)
        return VideoIndex(
            array("d", times),
            [
                keyframe._replace(number=number)
                for timestamp, keyframe in keyframes
                if (number := bisect_left(shown, timestamp)) < len(shown)
            ],
            is_exact=not self._has_decoding_times,
        )

    def _index_frames(self) -> VideoIndex:
        self._rewind_stream()
        self.stream.codec_context.options = {"skip_loop_filter": "all"}  # the pixels are not used
        candidates: dict[int, _Keyframe] = {}

        def record_keyframes() -> Iterator[Any]:
            for packet_number, packet in enumerate(self._demux_packets()):
                if packet.is_keyframe:
                    candidates[packet_number] = self._describe_keyframe(packet_number, packet)
                yield packet

        times, keyframes, palettes = array("d"), [], set()
        for number, seconds, packet_number, frame in self._decode_packets(record_keyframes()):
            lost_counts = range(number - len(times), -1, -1)
            times.extend(seconds - count / self.frame_rate for count in lost_counts)
            if frame.format.name == "pal8":
                palettes.add(bytes(frame.planes[1]))
            if number and packet_number in candidates and len(palettes) <= 1:
                keyframes.append(candidates.pop(packet_number)._replace(number=number))
        return VideoIndex(times, keyframes, is_exact=True)


def read_video_index(path: Path) -> VideoIndex:
    """Return the index of a video. It is cached until the file changes."""
    return _read_cached_index(path.absolute(), get_file_version(path))


@lru_cache(maxsize=256)
def _read_cached_index(path: Path, version: object) -> VideoIndex:
    with VideoDecoder(path) as decoder:
        return decoder.build_index()


def _has_palette(codec: Any) -> bool:
    return bool(codec.pix_fmt == "pal8")


def _is_hidden(packet: Any, codec_name: str) -> bool:
    """Return whether a packet may yield no frame."""
    if codec_name == "vp8":
        return not memoryview(packet)[0] & 0x10  # the show_frame bit (RFC 6386, section 9.1)
    return codec_name == "mpeg4" and packet.size <= _MAX_NOT_CODED_BYTES


def _count_leading_frames(
    keyframe: NumberedFrame, frames: Iterator[NumberedFrame], packet_count: int
) -> tuple[int, Iterator[NumberedFrame]]:
    """Count the frames that are coded directly after a keyframe but shown before it.

    If `frames` is empty, these are all the remaining ones of the stream's `packet_count` packets.

    Returns:
        The count, and `frames` again from its start.
    """
    lookahead: list[NumberedFrame] = []
    for item in islice(frames, _MAX_REORDERED_FRAMES + 1):
        lookahead.append(item)
        if item.packet_number == keyframe.packet_number + 1:
            break
    following = min((item.packet_number for item in lookahead), default=packet_count)
    return following - keyframe.packet_number - 1, chain(lookahead, frames)
