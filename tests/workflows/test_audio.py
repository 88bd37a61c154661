import struct
import wave

import numpy as np
import pytest
import soundfile
from pymicro_features import MicroFrontend
from scipy.fft import dct
from scipy.signal import stft

import acl_jax as acl
from acl_jax.tflite.metadata import input_metadata
from acl_jax.workflows.audio.micro import micro_features
from tests.support import data
from tests.support.sounds import SECOND, chirp, copier, running_sum

RNG = np.random.default_rng(0)
TIME = np.arange(SECOND)
SIGNALS = {
    "silence": 0 * TIME,
    "faint noise": RNG.integers(-3, 3, SECOND),
    "loud noise": RNG.integers(-(2**15), 2**15, SECOND),
    "bursts": RNG.normal(size=SECOND).clip(-3, 3) * 10.0 ** (TIME // 800 % 5),
    "full square": np.where(TIME // 20 % 2, 2**15 - 1, -(2**15)),
    "lowest value": 0 * TIME - 2**15,
    "a long chirp": chirp(11 * SECOND) * 2**15,
}


def frontend_in_c(pcm):
    frontend = MicroFrontend()
    frames = [frontend.process_samples(pcm[i : i + 160].tobytes()).features for i in range(0, len(pcm) - 159, 160)]
    return np.rint(np.array([frame for frame in frames if frame]) * 25.6).astype(np.int64)


@pytest.mark.parametrize("name", SIGNALS)
def test_the_micro_front_end_has_the_bits_of_the_c_library(name):
    pcm = SIGNALS[name].astype(np.int16)
    np.testing.assert_array_equal(micro_features(pcm, 160), frontend_in_c(pcm), strict=True)


def test_a_longer_step_takes_the_frames_that_it_should():
    """A sound that repeats every 10 ms has the same frames at any step, so the library can check 20 ms too."""
    pcm = np.tile(SIGNALS["bursts"][3000:3160], 100).astype(np.int16)
    np.testing.assert_array_equal(micro_features(pcm, 320), frontend_in_c(pcm)[:49], strict=True)


@pytest.fixture
def wav(tmp_path):
    def write(samples, rate=SECOND, subtype="PCM_16", name="sound.wav", **options):
        soundfile.write(tmp_path / name, samples, rate, subtype, **options)
        return tmp_path / name

    return write


def test_a_16_bit_file_is_read_exactly(tmp_path):
    pcm = SIGNALS["loud noise"].astype("<i2")
    with wave.open(str(tmp_path / "no extension"), "wb") as file:
        file.setparams((1, 2, SECOND, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    for dtype, expected in ((np.float32, (pcm / 2**15).astype(np.float32)), (np.int16, pcm)):
        found = acl.read_audio(tmp_path / "no extension", copier((SECOND,), dtype))
        np.testing.assert_array_equal(found, expected[None], strict=True)


@pytest.mark.parametrize(
    ("rate", "channels", "subtype", "container"),
    [
        (8000, 1, "PCM_U8", "WAV"),
        (11025, 2, "ULAW", "WAV"),
        (22050, 1, "ALAW", "WAV"),
        (44100, 2, "PCM_16", "WAV"),
        (44101, 3, "PCM_32", "RF64"),
        (48000, 6, "PCM_24", "WAVEX"),
        (96000, 2, "FLOAT", "WAV"),
        (16000, 2, "DOUBLE", "WAV"),
        (48000, 2, "PCM_24", "FLAC"),
    ],
)
def test_any_rate_format_and_channels_give_the_same_tone(wav, rate, channels, subtype, container):
    time = np.arange(rate) / rate
    too_high = 0.2 * np.sin(2 * np.pi * 12_000 * time) * (rate > 24_000)  # It must not fold down.
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else 1
    path = wav((0.4 * np.sin(2 * np.pi * 440 * time) + too_high)[:, None] * gains, rate, subtype, format=container)
    ((found,),) = acl.read_audio(path, copier((1, SECOND)))
    # Eight bits, plain or companded, have steps of up to 1/32 here. The filter rings at the ends.
    tolerance = 0.02 if subtype in ("PCM_U8", "ULAW", "ALAW") else 0.002
    np.testing.assert_allclose(found[50:-50], 0.4 * np.sin(2 * np.pi * 440 * TIME / SECOND)[50:-50], atol=tolerance)


@pytest.mark.parametrize(("samples", "count"), [(10, 1), (4000, 1), (4999, 1), (5000, 2), (8000, 3)])
def test_windows_overlap_by_half_and_end_in_silence(wav, samples, count):
    sound = chirp(samples).astype(np.float32)
    padded = np.concatenate([sound, np.zeros(8000, np.float32)])
    expected = [padded[None, 2000 * window :][:, :4000] for window in range(count)]
    np.testing.assert_array_equal(acl.read_audio(wav(sound, subtype="FLOAT"), copier((1, 4000))), expected)


def test_a_stream_gets_consecutive_steps(wav):
    pcm = SIGNALS["bursts"].astype(np.int16)
    steps = acl.read_audio(wav(pcm), running_sum((1, 3, 40)))
    np.testing.assert_allclose(steps, frontend_in_c(pcm)[:96].reshape(32, 1, 3, 40) / 25.6, rtol=1e-6)
    chunks = acl.read_audio(wav(pcm), running_sum((1, 512)), features="waveform")
    np.testing.assert_array_equal(chunks, pcm[: 31 * 512].reshape(31, 1, 512) / 2**15)


def test_int8_features_are_quantized_as_firmware_does(wav):
    pcm = SIGNALS["bursts"].astype(np.int16)
    found = acl.read_audio(wav(pcm), copier((1, 98 * 40), np.int8, acl.Quantization(0.1017, -128)))
    expected = np.clip(np.floor(frontend_in_c(pcm) * 256 / 666 + 0.5) - 128, -128, 127)
    np.testing.assert_array_equal(found.reshape(98, 40), expected)


def test_mfccs_against_scipy(wav):
    sound = SIGNALS["bursts"] / 2**16
    options = {"nperseg": 480, "noverlap": 160, "nfft": 512, "boundary": None, "padded": False}
    spectra = np.abs(stft(sound / sound[:15840].max(), **options)[2]).T * 240  # scipy divides by the window's sum.
    mels, corners = (np.log(1 + np.asarray(hertz) / 700) for hertz in (np.arange(257) * 31.25, [20, 4000]))
    corners = np.linspace(*corners, 42)
    triangles = np.array([np.interp(mels, corners[band : band + 3], [0, 1, 0]) for band in range(40)])
    expected = dct(np.log(spectra @ triangles.T + 1e-6))[:, :10] / np.sqrt(80)
    found = acl.read_audio(wav(sound, subtype="DOUBLE"), copier((1, 49, 10, 1)))
    np.testing.assert_allclose(found.reshape(49, 10), expected, atol=1e-3)  # The samples pass through float32.


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 8, 8, 3), {}, "does not look like a waveform.*--features"),
        ((1, 640), {}, "does not look like a waveform"),
        ((1, 49, 10), {"features": "micro"}, r"\[frames, 40\], which does not fit"),
        ((1, 49, 64), {"features": "mfcc"}, "40 or fewer"),
        ((1, 49, 40), {"rate": 8000}, "needs 16,000 Hz"),
        ((1, 4000), {"features": "mel"}, "features must be one of"),
        ((1, 4000), {"rate": 16}, "rate must be"),
        ((1, 49, 40), {"frame_step": 0.02}, "milliseconds"),
    ],
)
def test_a_recipe_that_does_not_fit_is_refused(wav, shape, options, message):
    with pytest.raises(acl.ValidationError, match=message):
        acl.read_audio(wav(chirp(100)), copier(shape), **options)


def test_bad_files_are_named(wav, tmp_path):
    good, model = wav(chirp(100)).read_bytes(), copier((4000,))
    cases = {
        "damaged": good[:30],
        "not WAV": b"<html>" * 20,
        "no sound": wav(np.zeros(0)).read_bytes(),
        "NaN": wav([0, np.nan], subtype="FLOAT").read_bytes(),
        "too long": wav(np.zeros(5000), rate=1).read_bytes(),
        "limit is 768,000": good[:24] + struct.pack("<I", 2**30) + good[28:],
    }
    for message, contents in cases.items():
        (tmp_path / "bad.wav").write_bytes(contents)
        with pytest.raises(acl.ValidationError, match=rf"bad\.wav: .*{message}"):
            acl.read_audio(tmp_path / "bad.wav", model)
    with pytest.raises(acl.ValidationError, match="No such file"):
        acl.read_audio(tmp_path / "absent.wav", model)


def test_published_metadata_is_read():
    said = {
        name: input_metadata(data.path(f"models/more/{name}.tflite").read_bytes())
        for name in ("yamnet", "selfie_segmentation")
    }
    assert said == {"yamnet": (16_000, 1, (), ()), "selfie_segmentation": (0, 0, (0,), (255,))}
