"""TFLite Micro's audio front end, bit for bit: 16 kHz sound to 40 features for each frame of 30 ms.

A frame's spectrum is summed into mel bands. Each band then loses its steady noise, gets a gain that falls as the noise
rises, and becomes a logarithm. All of it is in integers, as on a device. The one package of it for Python,
pymicro-features, can only step by 10 ms, and many models need 20; it is this file's oracle.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

RATE, FRAME, BANDS = 16_000, 480, 40
UNIT = 1 / 25.6  # Models are trained on the integer features times this.
_FFT = 512
_MEL_RANGE = np.array([185.16954, 2773.332], np.float32)  # 125 Hz and 7,500 Hz, as a device's log1pf rounds them.
_FRAMES_AT_ONCE = 1024
_ONE = 2**15 - 1  # Of the FFT's fractions.
_WEIGHT_BITS, _RATE_BITS, _NOISE_BITS, _GAIN_BITS, _RATIO_BITS = 12, 14, 10, 21, 12  # Bits after the point.
_LOST_BITS = 3  # The FFT divides by 2 ** 9, and the root of the bands' weights multiplies by 2 ** 6.


def micro_features(pcm: np.ndarray, step: int) -> np.ndarray:
    """From int16 [samples] to integers [frames, 40] of about 0 to 670, with a frame every `step` samples."""
    frames = sliding_window_view(pcm, FRAME)[::step]
    bands = np.concatenate([_bands(frames[i : i + _FRAMES_AT_ONCE]) for i in range(0, len(frames), _FRAMES_AT_ONCE)])
    scaled = (bands << _NOISE_BITS) % 2**32
    noise = _noise(scaled)
    cleaned = np.maximum((scaled - noise) >> _NOISE_BITS, bands * int(0.05 * 2**_RATE_BITS) >> _RATE_BITS)
    ratio = (cleaned * _gain(noise) >> (_GAIN_BITS - _LOST_BITS - _RATIO_BITS)) % 2**32
    compressed = np.where(ratio < 2 << _RATIO_BITS, ratio * ratio >> 20, (ratio >> 6) - 64)
    return _logarithm(compressed << _LOST_BITS)


def as_int8(features: np.ndarray) -> np.ndarray:
    """How firmware quantizes them, whatever the model's exact scale: 0 to 666 become -128 to 127."""
    return np.minimum((features * 256 + 333) // 666 - 128, 127).astype(np.int8)


def _bands(frames: np.ndarray) -> np.ndarray:
    angles = np.float32(2 * np.pi) / FRAME * (np.arange(FRAME, dtype=np.float32) + 0.5)
    hann = 0.5 - 0.5 * np.cos(angles, dtype=float).astype(np.float32)  # In float64, a weight would round down.
    windowed = frames * _nearest(hann * 2**_WEIGHT_BITS) >> _WEIGHT_BITS
    # Each frame is scaled up to fill 16 bits. On a device abs(-32768) is negative, so that is never the peak.
    headroom = 15 - _bit_length(_wrapped(np.abs(windowed)).max(axis=1, keepdims=True, initial=0))
    spectrum = _real_fft(np.pad(_wrapped(windowed << headroom), ((0, 0), (0, _FFT - FRAME))))
    energy = (spectrum.real**2 + spectrum.imag**2) @ _band_weights()  # Integers below 2 ** 53, so it is exact.
    root = _nearest(np.sqrt(energy))
    return np.where(energy < 2**32, np.minimum(root, 2**16 - 1), root) >> headroom


@cache
def _band_weights() -> np.ndarray:
    """[bins, bands]: triangles of equal width in mels. They are found in float32, as on a device."""
    bins, (low, high) = np.arange(_FFT // 2), _MEL_RANGE
    corners = low + (high - low) / (BANDS + 1) * np.arange(BANDS + 2, dtype=np.float32)
    mels = (1127 * np.log1p((bins * RATE / _FFT / 700).astype(np.float32), dtype=float).astype(np.float32))[:, None]
    falling = (corners[1:] - mels) / np.diff(corners)
    between = (corners[:-1] < mels) & (mels <= corners[1:])
    up, down = (between * _nearest(side * 2**_WEIGHT_BITS) for side in (1 - falling, falling))
    return (up[:, :-1] + down[:, 1:]).astype(float)


def _real_fft(signal: np.ndarray) -> np.ndarray:
    """Bins 0 to 255 over 512, by one complex FFT of half the length. Bin 0, which no band uses, is left at 0."""
    packed = _product(_fft(signal[:, ::2] + 1j * signal[:, 1::2]), _ONE // 2)
    half = _FFT // 4
    low, high = packed[:, 1 : half + 1], packed[:, : half - 1 : -1].conj()
    even, odd = low + high, _product(low - high, _turns(np.arange(1, half + 1) / _FFT + 0.25))
    lower, upper = (_floored(part / 2) for part in (even + odd, (even - odd).conj()))
    return np.concatenate([np.zeros_like(low[:, :1]), lower[:, :-1], upper[:, ::-1]], axis=1)


def _fft(x: np.ndarray) -> np.ndarray:
    """Along the last axis, in radix 4. The values are pairs of 16-bit integers, and each stage divides them by 4."""
    size = x.shape[-1]
    if size == 1:
        return x
    quarters = _product(_fft(x.reshape(*x.shape[:-1], size // 4, 4).swapaxes(-1, -2)), _ONE // 4)
    a = quarters[..., 0, :]
    b, c, d = (_product(quarters[..., k, :], _turns(k * np.arange(size // 4) / size)) for k in (1, 2, 3))
    return np.concatenate([a + b + c + d, a - c - 1j * (b - d), a - b + c - d, a - c + 1j * (b - d)], axis=-1)


def _turns(fractions: np.ndarray) -> np.ndarray:
    return _floored(_ONE * np.exp(-2j * np.pi * fractions) + (0.5 + 0.5j))


def _product(x: np.ndarray, fraction: np.ndarray | int) -> np.ndarray:
    return _floored(x * fraction / 2**15 + (0.5 + 0.5j))


def _floored(x: np.ndarray) -> np.ndarray:
    return np.floor(x.real) + 1j * np.floor(x.imag)


def _noise(bands: np.ndarray) -> np.ndarray:
    """A running mean of each band, which odd bands update faster than even ones."""
    rate = (np.resize([0.025, 0.06], BANDS) * 2**_RATE_BITS).astype(np.int64)
    noise, kept, last = bands * rate, 2**_RATE_BITS - rate, np.zeros(BANDS, np.int64)
    for frame in noise:
        last = frame[:] = (frame + last * kept) >> _RATE_BITS
    return noise


def _gain(noise: np.ndarray) -> np.ndarray:
    """(noise + 80) ** -0.95, by a parabola through three points of each octave."""

    def exact(x: np.ndarray) -> np.ndarray:
        gain = (x / 2 ** (_NOISE_BITS - _LOST_BITS) + 80) ** -float(np.float32(0.95))
        return np.minimum(_nearest(gain * 2**_GAIN_BITS), _ONE)

    octave = np.maximum(_bit_length(noise) - 1, 0)
    start, middle, end = (exact(times * 2.0 ** np.arange(32))[octave] for times in (1, 1.5, 2))
    slope = 4 * (middle - start) - (end - start)
    position = (noise << 10 >> octave) % 2**10
    bent = (slope << 5) + ((end - start - slope) * position >> 5)
    return np.where(noise == 0, exact(np.zeros(())), start + ((bent * position + 2**14) >> 15))


def _logarithm(x: np.ndarray) -> np.ndarray:
    """64 ln x. Its base-2 logarithm is the position of the top bit, the bits below it, and a tabulated correction."""
    knots = np.arange(129) / 128
    corrections = _nearest((np.log2(1 + knots) - knots) * 2**16)
    whole = np.maximum(_bit_length(x) - 1, 0)
    fraction = (x << 16 >> whole) % 2**16
    knot, beyond = np.divmod(fraction, 2**9)
    log2 = (whole << 16) + fraction + corrections[knot] + (np.diff(corrections)[knot] * beyond >> 16)
    natural = (log2 * round(np.log(2) * 2**16) + 2**15) >> 16
    return (natural * 64 + 2**15) >> 16


def _nearest(x: np.ndarray) -> np.ndarray:
    return np.floor(x + 0.5).astype(np.int64)


def _wrapped(x: np.ndarray) -> np.ndarray:
    return x.astype(np.int16).astype(np.int64)


def _bit_length(x: np.ndarray) -> np.ndarray:
    return np.frexp(x)[1].astype(np.int64)
