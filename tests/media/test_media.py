import io
import struct
import wave

import numpy as np
import pytest
from PIL import Image

from depute.errors import InputError
from depute.media.audio import Sound, decode_wav, resample
from depute.media.image import decode_image, pixels
from depute.media.labels import parse_labels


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


@pytest.mark.parametrize(
    "content",
    [
        "cat\ncafé au lait\n".encode(),
        "cat\r\ncafé au lait\r\n\r\n".encode("utf-8-sig"),
        "cat\r\ncafé au lait".encode("utf-16"),
        "cat\rcafé au lait".encode("cp1252"),
        "0 cat\n\n1  café au lait\n".encode(),
        "1:café au lait\n0:cat".encode(),
        "index,mid,display_name\n0,/m/01,cat\n1,/m/02,café au lait\n".encode(),
        'My classes;\nname;id\n"cat";0\ncafé au lait;1\n;\n'.encode(),
        "label,colour\ncat,red\ncafé au lait,blue".encode(),
        "# two classes\n\ncat\n\ncafé au lait".encode(),
        "1 cat\n2 café au lait".encode(),
        "cat, café au lait".encode(),
        '{"café au lait": 1, "cat": 0}'.encode(),
        '["cat", "café au lait"]'.encode(),
        '{"0": ["n01", "cat"], "1": ["n02", "café au lait"]}'.encode(),
    ],
)
def test_labels(content):
    assert parse_labels(content, [2]) == {0: "cat", 1: "café au lait"}


def test_labels_that_merely_start_with_numbers():
    assert parse_labels(b"20 km/h\n30 km/h") == {0: "20 km/h", 1: "30 km/h"}


def test_commas_within_names():
    assert parse_labels(b"tench, Tinca tinca\nhen, chicken") == {
        0: "tench, Tinca tinca",
        1: "hen, chicken",
    }
    assert parse_labels(b"0,tench, Tinca tinca\n1,hen") == {0: "tench, Tinca tinca", 1: "hen"}


def test_a_blank_line_is_a_class_only_if_the_model_has_room_for_it():
    assert parse_labels(b"a\n\nb\n", [3]) == {0: "a", 1: "", 2: "b"}
    assert parse_labels(b"a\n\nb\n") == {0: "a", 1: "b"}
