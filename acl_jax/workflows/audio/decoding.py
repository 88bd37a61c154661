"""Audio files as people save them, decoded to samples from -1 to 1 at the rate that a model wants."""

import os
import re
from pathlib import Path

import numpy as np

from acl_jax.core.errors import ValidationError, require

MAX_RATE = 768_000
_MAX_VALUES = 2**28  # In a file, over all its channels: 46 minutes of stereo at 48 kHz.
_MAX_SAMPLES = 2**26  # At the model's rate: 70 minutes at 16 kHz.
_START = re.compile(rb"(RIFF|RIFX|RF64)....WAVE|FORM....AIF|fLaC|OggS|ID3", re.DOTALL)
AUDIO_SUFFIXES = (".wav", ".wave", ".flac", ".ogg", ".opus", ".mp3", ".aif", ".aiff")


def has_audio_contents(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_START.match(file.read(12)))


def decode_audio(path: str | os.PathLike[str], rate: int, channels: int) -> np.ndarray:
    """float32 [samples, channels]. Unless the file has that many channels, each is the mean of the file's."""
    import soundfile  # Like scipy.signal, it is slow to import, and most commands read no sound.

    try:
        with Path(path).open("rb") as file, soundfile.SoundFile(file.fileno(), closefd=False) as sound:
            own_rate = sound.samplerate
            require(own_rate <= MAX_RATE, f"its rate is {own_rate:,} Hz, and the limit is {MAX_RATE:,}")
            fits = sound.frames * sound.channels <= _MAX_VALUES and sound.frames * rate <= _MAX_SAMPLES * own_rate
            require(fits, f"it lasts {sound.frames / own_rate / 60:,.0f} minutes, which is too long; split it")
            samples = sound.read(sound.frames, "float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise ValidationError(f"it is damaged, or not WAV, FLAC, Ogg, MP3 or AIFF sound ({reason})") from None
    require(len(samples), "it holds no sound")
    require(np.isfinite(samples).all(), "some of its samples are NaN or infinite")
    if samples.shape[1] != channels:
        samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
    if own_rate == rate:
        return samples
    from scipy.signal import resample_poly

    return resample_poly(samples, rate, own_rate).astype(np.float32)


def as_pcm(samples: np.ndarray) -> np.ndarray:
    """The int16 values that a microphone gives. Those of a 16-bit file come back exactly."""
    return np.clip(np.rint(samples * 2**15), -(2**15), 2**15 - 1).astype(np.int16)
