"""Reads and resamples WAV files.

The standard library reads neither float samples nor extensible headers. soundfile reads a streamed
file, whose header has no length, as empty. soxr has no wheel for Alpine or Windows on Arm.
"""

import struct
from dataclasses import dataclass

import numpy as np

from depute.errors import InputError

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
MAX_SAMPLE_RATE = 1_000_000


@dataclass(frozen=True)
class Sound:
    # [frames, channels], from -1 to 1.
    samples: np.ndarray
    rate: int


def is_wav(content: bytes) -> bool:
    return content[:4] in (b"RIFF", b"RF64") and content[8:12] == b"WAVE"


def decode_wav(content: bytes) -> Sound:
    chunks = _chunks(memoryview(content))
    header, data = chunks.get(b"fmt ", b""), chunks.get(b"data", b"")
    if len(header) < 16:
        raise InputError("the WAV file has no complete header")
    encoding, channels, rate, _, frame_size, _ = struct.unpack_from("<HHIIHH", header)
    if encoding == _EXTENSIBLE and len(header) >= 26:
        (encoding,) = struct.unpack_from("<H", header, 24)
    width = frame_size // channels if channels and frame_size % channels == 0 else 0
    if width not in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(encoding, ()):
        raise InputError(f"the WAV file's encoding ({encoding}) is not plain PCM or float")
    if not 0 < rate <= MAX_SAMPLE_RATE:
        raise InputError(f"the WAV file's sample rate, {rate}, is not 1 to {MAX_SAMPLE_RATE:,}")
    if len(data) < frame_size:
        raise InputError("the WAV file has no samples")
    raw = np.frombuffer(data, np.uint8, len(data) // frame_size * frame_size).reshape(-1, width)
    if encoding == _FLOAT:
        samples = raw.view(f"<f{width}")
    elif width == 1:
        samples = (raw.astype(np.float32) - 128) / 128
    else:
        samples = np.pad(raw, ((0, 0), (4 - width, 0))).view("<i4") / np.float32(2**31)
    with np.errstate(over="ignore"):
        return Sound(samples.astype(np.float32).reshape(-1, channels), rate)


def resample(sound: Sound, rate: int, frames: int) -> np.ndarray:
    """Returns the first `frames` frames at another rate, or as many as there are."""
    if rate == sound.rate:
        return sound.samples[:frames]
    frames = min(frames, max(len(sound.samples) * rate // sound.rate, 1))
    # A windowed sinc, which also cuts off what the lower of the two rates cannot hold.
    cutoff, last = min(rate / sound.rate, 1.0), len(sound.samples) - 1
    reach = min(int(16 / cutoff), last + 1)
    position = np.arange(frames) * (sound.rate / rate)
    nearest, result = position.astype(np.int64), np.zeros((frames, sound.samples.shape[1]))
    for tap in range(1 - reach, reach + 1):
        index = nearest + tap
        distance = index - position
        weight = cutoff * np.sinc(cutoff * distance) * np.cos(np.pi / 2 * distance / reach) ** 2
        weight[(index < 0) | (index > last)] = 0
        result += sound.samples[index.clip(0, last)] * weight[:, None]
    return result.astype(np.float32)


def _chunks(content: memoryview) -> dict[bytes, memoryview]:
    chunks: dict[bytes, memoryview] = {}
    position = 12
    while position + 8 <= len(content) and not {b"fmt ", b"data"} <= chunks.keys():
        name, size = struct.unpack_from("<4sI", content, position)
        if name == b"data" and size == 0:  # a recorder that streams never learns the size
            size = len(content)
        elif not name.isascii() or not name[0]:
            break
        chunks.setdefault(name, content[position + 8 : position + 8 + size])
        position += 8 + size + size % 2
    return chunks
