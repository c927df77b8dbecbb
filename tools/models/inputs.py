"""Makes the `.npy` inputs from the downloaded files, and lists the models' known answers.

None of this uses depute's own readers, since the tests judge those.
"""

import io
import json
import wave
from pathlib import Path

import numpy as np
from PIL import Image

from depute.files import write_atomically

# Each model's input, and the class that LiteRT 2.4.1 gives for it.
KNOWN_ANSWERS = [
    ("mobilenet_v2_uint8", "parrot_224_uint8", 89),  # macaw
    ("mobilenet_v2_int8", "parrot_224_uint8", 89),
    ("mobilenet_v2_uint8", "cat_224_uint8", 286),  # Egyptian cat
    ("mobilenet_v2_int8", "cat_224_uint8", 286),
    ("mobilenet_v2_uint8", "grace_hopper_224_uint8", 653),  # military uniform
    ("mobilenet_v2_int8", "grace_hopper_224_uint8", 653),
    ("ssd_mobilenet_v1_uint8", "cat_300_uint8", 16),  # cat
    ("mlperf_vww_mobilenet_f32", "grace_hopper_96_f32", 1),  # a person
    ("mlperf_vww_mobilenet_int8", "grace_hopper_96_int8", 1),
    ("mlperf_vww_mobilenet_f32", "parrot_96_f32", 0),  # nobody
    ("mlperf_vww_mobilenet_int8", "parrot_96_int8", 0),
    ("mlperf_ic_resnet8_f32", "cat_32_f32", 3),  # cat
    ("mlperf_ic_resnet8_int8", "cat_32_int8", 3),
    ("micro_speech_int8", "yes_features_int8", 2),  # yes
    ("micro_speech_int8", "no_features_int8", 3),  # no
    ("yamnet_int8", "yes_waveform_f32", 0),  # speech
    ("mnist_lstm_f32", "digit_3_f32", 3),
    ("mnist_lstm_int8", "digit_3_int8", 3),
    ("mnist_lstm_f32", "digit_7_f32", 7),
    ("mnist_lstm_int8", "digit_7_int8", 7),
]


def write_inputs(folder: Path) -> None:
    for name, array in arrays(folder).items():
        np.save(content := io.BytesIO(), array)
        write_atomically(folder / f"{name}.npy", content.getvalue())
    write_atomically(folder / "expected.json", json.dumps({"cases": cases()}, indent=2).encode())


def cases() -> list[dict[str, object]]:
    return [
        {
            "model": model,
            "input": f"{array}.npy",
            "top1": answer,
            "read_from": "the first detection" if model.startswith("ssd") else "the top score",
        }
        for model, array, answer in KNOWN_ANSWERS
    ]


def arrays(folder: Path) -> dict[str, np.ndarray]:
    photos = {"cat": "cat.bmp", "grace_hopper": "grace_hopper.bmp", "parrot": "parrot.jpg"}
    made = {f"{name}_224_uint8": _pixels(folder / file, 224) for name, file in photos.items()}
    made["cat_300_uint8"] = _pixels(folder / "cat.bmp", 300)
    # The last number is what white is to the float model.
    for name, pixels, white in [
        ("cat_32", _pixels(folder / "cat.bmp", 32), 255),
        ("grace_hopper_96", _pixels(folder / "grace_hopper.bmp", 96), 1),
        ("parrot_96", _pixels(folder / "parrot.jpg", 96), 1),
        ("digit_3", _pixels(folder / "digit_3.png", 28), 1),
        ("digit_7", _pixels(folder / "digit_7.png", 28), 1),
    ]:
        made[f"{name}_f32"] = (pixels / (255 / white)).astype(np.float32)
        made[f"{name}_int8"] = (pixels.astype(int) - 128).astype(np.int8)
    for word in ("yes", "no"):
        made[f"{word}_features_int8"] = _c_array(folder / f"{word}_features.cc")
    made["yes_waveform_f32"] = _samples(folder / "yes_1000ms.wav")[:15600]
    return made


def _pixels(path: Path, side: int) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))[None]


def _c_array(path: Path) -> np.ndarray:
    numbers = path.read_text().rpartition("{")[2].partition("}")[0]
    return np.array([[int(number) for number in numbers.replace(",", " ").split()]], np.int8)


def _samples(path: Path) -> np.ndarray:
    with wave.open(str(path)) as sound:
        return np.frombuffer(sound.readframes(sound.getnframes()), "<i2") / np.float32(32768)
