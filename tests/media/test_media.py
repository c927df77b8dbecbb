import io
import struct
import wave

import numpy as np
import pytest
from PIL import Image

from depute.errors import InputError
from depute.media.audio import Sound, decode_wav, resample
from depute.media.image import decode_image, pixels


def saved(image, format="PNG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "colour", "format", "wanted"),
    [
        ("RGB", (200, 100, 0), "BMP", [200, 100, 0]),
        ("L", 90, "PNG", [90] * 3),
        ("1", 1, "PNG", [255] * 3),
        ("P", (200, 100, 0), "GIF", [200, 100, 0]),
        ("RGBA", (9, 9, 9, 0), "PNG", [255] * 3),
        ("LA", (90, 255), "PNG", [90] * 3),
        ("CMYK", (0, 255, 255, 0), "TIFF", [255, 0, 0]),
        ("I;16", 90 * 257, "PNG", [90] * 3),
        ("F", 0.2, "TIFF", [51] * 3),
    ],
)
def test_image_modes(mode, colour, format, wanted):
    found = pixels(decode_image(saved(Image.new(mode, (5, 3), colour), format)), 2, 4, 3)
    assert found.tolist() == [[wanted] * 4] * 2


def test_exif_rotation():
    exif = Image.Exif()
    exif[0x0112] = 6  # shown turned a quarter clockwise
    stored = np.uint8([[1, 2, 3], [4, 5, 6]])
    shown = pixels(decode_image(saved(Image.fromarray(stored), exif=exif)), 3, 2, 1)
    assert shown[..., 0].tolist() == [[4, 1], [5, 2], [6, 3]]


def test_a_truncated_image():
    with pytest.raises(InputError, match="cannot be read"):
        decode_image(saved(Image.effect_noise((64, 64), 50), "JPEG")[:900])


@pytest.mark.parametrize("width", [1, 2, 3, 4])
def test_pcm(width):
    half = 2 ** (8 * width - 2)
    values = [n + 128 * (width == 1) for n in (half, -half, 0, -2 * half)]
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((2, width, 8000, 0, "NONE", ""))
        writer.writeframes(b"".join(n.to_bytes(width, "little", signed=width > 1) for n in values))
    sound = decode_wav(file.getvalue())
    assert (sound.rate, sound.samples.tolist()) == (8000, [[0.5, -0.5], [0, -1]])


def test_float_samples_after_an_odd_chunk_and_with_no_length():
    header = struct.pack("<4sIHHIIHH", b"fmt ", 16, 3, 1, 16000, 64000, 4, 32)
    content = b"RIFF\0\0\0\0WAVE" + header + b"LIST\3\0\0\0abc\0data\0\0\0\0"
    assert decode_wav(content + struct.pack("<2f", 0.25, -1)).samples.tolist() == [[0.25], [-1]]


@pytest.mark.parametrize(("pitch", "gain"), [(440, 1), (15000, 0)])
def test_resampling_keeps_a_tone_unless_it_would_alias(pitch, gain):
    def tone(rate):
        return np.float32(np.sin(2 * np.pi * pitch * np.arange(rate // 10) / rate))[:, None]

    found = resample(Sound(tone(44100), 44100), 16000, 1600)
    np.testing.assert_allclose(found[50:-50], gain * tone(16000)[50:-50], atol=2e-3)
