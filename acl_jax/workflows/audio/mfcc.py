"""Mel-frequency cepstral coefficients, as MLPerf Tiny's keyword models are trained on them with `tf.signal`."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

BANDS = 40
_LOWEST_HZ, _HIGHEST_HZ = 20.0, 4000.0


def mfcc(samples: np.ndarray, rate: int, frame: int, step: int) -> np.ndarray:
    """From [samples] to [frames, 40]. The sound is first scaled so that its highest sample is 1."""
    frames = sliding_window_view(samples / (samples.max() if samples.max() > 0 else 1), frame)[::step]
    size = 1 << (frame - 1).bit_length()
    magnitudes = np.abs(np.fft.rfft(frames * np.sin(np.pi * np.arange(frame) / frame) ** 2, size))
    low, high = _mel(np.array([_LOWEST_HZ, _HIGHEST_HZ]))
    corners = np.linspace(low, high, BANDS + 2)
    distances = np.abs(_mel(np.fft.rfftfreq(size, 1 / rate))[:, None] - corners[1:-1]) / (corners[1] - corners[0])
    bands = np.log(magnitudes @ np.maximum(1 - distances, 0) + 1e-6)
    cosines = np.cos(np.pi * np.outer(np.arange(BANDS) + 0.5, np.arange(BANDS)) / BANDS)
    return bands @ cosines * np.sqrt(2 / BANDS)


def _mel(hertz: np.ndarray) -> np.ndarray:
    return 1127 * np.log1p(hertz / 700)
