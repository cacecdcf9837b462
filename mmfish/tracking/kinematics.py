"""Speed, turning, bending and tail beat of one track.

Times are in median frame intervals, and may be unevenly spaced.
"""

from __future__ import annotations

import numpy as np

from mmfish.tracking.midlines import normalize_vectors

# Criteria for a tail beat, chosen empirically on rendered fish.
MIN_BEAT_COUNT = 2.5  # cycles in the window
MIN_BEAT_AMPLITUDE = np.radians(1.5)
MIN_PEAK_POWER_FRACTION = 0.5
MIN_BEAT_FRAMES = 24
MIN_WAVE_LAG = 0.15  # the value of `_compute_wave_lag` from which a wave has a direction
# Half the Nyquist frequency. Above it, a frequency is accepted only with a tailward body wave.
MAX_UNVERIFIED_FREQUENCY = 0.25  # cycles per frame
PADDING_FACTOR = 8  # zero padding, which interpolates the spectrum
# A velocity is rapid if smoothing changes it by this many body lengths per second, which is more
# than the sway of a tail beat does, and by NOISE_THRESHOLD standard errors.
MIN_RAPID_SPEED_CHANGE = 2.0
NOISE_THRESHOLD = 4.0
_MEDIAN_ACCELERATION = np.sqrt(12 * np.log(2))  # of unit Gaussian noise in x and y, per frame


def compute_slopes(values: np.ndarray, frames: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return least-squares slopes of (N,) `values`; NaN for a window with a single value.

    Args:
        windows: (2, ..., N) start and stop indices.
    """
    frames, is_finite = frames - frames[0], np.isfinite(values)
    terms = np.stack([np.ones(len(frames)), frames, frames**2, values, frames * values])
    terms = np.where(is_finite, terms, 0)
    totals = np.concatenate([np.zeros((len(terms), 1)), terms.cumsum(axis=1)], axis=1)
    count, sum_t, sum_tt, sum_v, sum_tv = totals[:, windows[1]] - totals[:, windows[0]]
    denominator = (count * sum_tt - sum_t**2).real
    denominator = np.where(denominator > 1e-4, denominator, np.nan)
    return (count * sum_tv - sum_t * sum_v) * (1 / denominator)


def select_windows(
    centers: np.ndarray, frames: np.ndarray, radius: int, min_change: float
) -> np.ndarray:
    """Choose a smoothing window for each row, so that noise is averaged and a startle is kept.

    Where the velocity is rapid, the window is halved for as long as that changes the velocity by
    more than the noise can. The shortest window is the step to the next row.

    Args:
        centers: Complex (N,) positions.
        frames: (N,) increasing times.
        radius: The half-width of the longest window.
        min_change: MIN_RAPID_SPEED_CHANGE, in pixels per frame.

    Returns:
        (2, N) start and stop indices.
    """
    radii = radius >> np.arange(radius.bit_length())
    limits = frames + np.multiply.outer([-1, 1], radii + 0.5)[..., None]
    windows = np.searchsorted(frames, limits)  # (2, R, N), longest first
    if len(frames) < 5:
        return windows[:, 0]
    rows = np.arange(len(frames))
    steps = np.stack([rows, np.minimum(rows + 2, windows[1, 0])])
    windows = np.concatenate([windows, steps[:, None]], axis=1)
    velocities = compute_slopes(centers, frames, windows)
    step_velocities = np.diff(centers) / np.diff(frames)
    noise = np.median(np.abs(np.diff(step_velocities))) / _MEDIAN_ACCELERATION
    spans = frames[windows[1] - 1] - frames[windows[0]]
    counts = windows[1] - windows[0]
    square_sums = spans**2 * counts * (counts + 1) / (12 * np.maximum(counts - 1, 1))
    thresholds = NOISE_THRESHOLD * noise / np.sqrt(np.maximum(square_sums, 1e-9))
    # A real displacement persists, and so shows in the longest window. An outlier returns.
    projections = (velocities * velocities[0].conj()).real * (2 * radius + 1)
    is_slower = np.abs(velocities) <= np.abs(velocities[0])
    is_valid = is_slower | (projections >= np.abs(velocities) ** 2)
    is_outlier = _flag_outliers(step_velocities, max(min_change, NOISE_THRESHOLD * noise))
    is_valid &= np.subtract(*np.append(0, is_outlier.cumsum())[windows]) == 0
    changes = np.abs(velocities - velocities[0])
    is_valid &= (is_valid & (changes > np.fmax(thresholds, min_change))).any(axis=0)
    levels = np.zeros(len(frames), int)
    for level in range(1, len(velocities)):
        is_distinct = np.abs(velocities[level] - velocities[levels, rows]) > thresholds[level]
        levels[is_valid[level] & is_distinct] = level
    return windows[:, levels, rows]


def _flag_outliers(steps: np.ndarray, min_offset: float) -> np.ndarray:
    """Return (N,) true for single misplaced positions, given the (N - 1,) step velocities.

    Moving such a position midway between its neighbors removes most of the acceleration around it.
    """
    before, incoming, outgoing, after = steps[:-3], steps[1:-2], steps[2:-1], steps[3:]
    mean, offsets = (incoming + outgoing) / 2, np.abs(outgoing - incoming) / 2
    original = np.abs(incoming - before) + 2 * offsets + np.abs(after - outgoing)
    remaining = np.abs(mean - before) + np.abs(after - mean)
    return np.pad((offsets > min_offset / 2) & (3 * remaining < original), 2)


def compute_turn_rates(
    directions: np.ndarray, frames: np.ndarray, windows: np.ndarray
) -> np.ndarray:
    """Return (N,) degrees per frame, clockwise on screen."""
    angles, is_known = np.full(len(frames), np.nan), directions != 0
    angles[is_known] = np.unwrap(np.angle(directions[is_known]))
    return np.degrees(compute_slopes(angles, frames, windows))


def compute_bend_angles(midlines: np.ndarray) -> np.ndarray:
    """Return (N,) degrees from the rear half of each midline to its front half, clockwise."""
    rear, middle, front = midlines[:, [0, midlines.shape[1] // 2, -1]].T
    return np.angle((front - middle) * (middle - rear).conj(), deg=True)


def estimate_tail_beat(midlines: np.ndarray, frames: np.ndarray) -> tuple[float, bool]:
    """Estimate the dominant frequency of the angle between the tail and the front half.

    The body wave of a swimming fish travels from head to tail. Sampled at between one and two
    frames per beat, it appears to travel the other way, which reveals the aliasing.

    Args:
        midlines: Complex (N, S).
        frames: (N,) increasing times.

    Returns:
        Beats per frame, NaN without a clear spectral peak or if aliased; and whether it is aliased.
    """
    if len(frames) < MIN_BEAT_FRAMES or not MIN_BEAT_FRAMES <= np.ptp(frames) < 2 * len(frames):
        return np.nan, False
    count = midlines.shape[1]
    tail, peduncle, middle, head = midlines[:, [0, count // 6, count // 2, -1]].T
    spectrum = _compute_spectrum(np.angle((peduncle - tail) * (head - middle).conj()), frames)
    amplitudes = np.abs(spectrum)
    # Turns bend the body more than beats do, but more slowly, so power is weighted by frequency.
    lowest = int(MIN_BEAT_COUNT * PADDING_FACTOR)
    powers = amplitudes**2 * np.arange(len(amplitudes))
    peak = lowest + int(powers[lowest:-1].argmax())
    peak_power = powers[max(peak - 2 * PADDING_FACTOR, lowest) : peak + 2 * PADDING_FACTOR].sum()
    if (
        peak == lowest
        or amplitudes[peak] < MIN_BEAT_AMPLITUDE
        or peak_power < MIN_PEAK_POWER_FRACTION * powers[lowest:].sum()
    ):
        return np.nan, False
    start = peak - PADDING_FACTOR + 1
    peak = start + int(amplitudes[start - 1 : peak + PADDING_FACTOR][1:-1].argmax())
    transform_size = 2 * (len(spectrum) - 1)
    lag = _compute_wave_lag(midlines, frames, peak)
    is_fast = peak / transform_size > MAX_UNVERIFIED_FREQUENCY
    if lag < (MIN_WAVE_LAG if is_fast else -MIN_WAVE_LAG):
        return np.nan, True
    before, top, after = amplitudes[peak - 1 : peak + 2]
    if not before < top >= after:
        return np.nan, False
    return (peak + (before - after) / (before - 2 * top + after) / 2) / transform_size, False


def _compute_spectrum(values: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Return complex amplitudes of `values`, resampled evenly, Hann-windowed and zero-padded."""
    values = np.interp(np.arange(frames[0], frames[-1] + 0.5), frames, values)
    window = np.hanning(len(values))
    windowed = (values - np.average(values, weights=window)) * window
    return np.fft.rfft(windowed, PADDING_FACTOR * len(values)) * 2 / window.sum()


def _compute_wave_lag(midlines: np.ndarray, frames: np.ndarray, frequency_index: int) -> float:
    """Return a value from -1 to 1: positive if the rear half bends after the front half.

    It is 0 for a standing wave, and for three keypoints, which cannot show a traveling one.
    """
    middle = midlines.shape[1] // 2
    rear, front = (
        _compute_spectrum(compute_bend_angles(half), frames)[frequency_index]
        for half in (midlines[:, : middle + 1], midlines[:, middle:])
    )
    return float(2 * (front * rear.conj()).imag / (abs(front) ** 2 + abs(rear) ** 2 + 1e-12))


def infer_headings(axes: np.ndarray, velocities: np.ndarray, previous: complex) -> np.ndarray:
    """Return (N,) unit headings of a fish without a head, from its motion; 0 if it never moved.

    Args:
        axes: (N,) unit box axes of either sign, or 0 for a single point.
        velocities: (N,) 0 where the fish is at rest, and keeps its heading.
        previous: The heading before the first row, or 0.
    """
    motions = normalize_vectors(velocities).tolist()
    heading = previous or next(filter(None, motions), 0j)
    if not heading:
        return np.zeros(len(axes), complex)
    headings = []
    for axis, motion in zip(axes.tolist(), motions, strict=True):
        heading = motion or heading
        heading = (axis if (axis * heading.conjugate()).real >= 0 else -axis) or heading
        headings.append(heading)
    return np.array(headings, complex)
