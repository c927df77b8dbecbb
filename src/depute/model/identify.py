"""Says what a file is, when it is not a `.tflite` model."""

import re

from depute.model.schema import IDENTIFIER

_OTHER_FORMATS = (
    (rb"version https://git-lfs", "a Git LFS pointer: fetch the model with `git lfs pull`"),
    (rb"/annex/objects/", "a git-annex pointer: fetch the model with `git annex get`"),
    # ModelProto opens with ir_version, then one of its later fields.
    (rb"\x08[\x02-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model: convert it to .tflite"),
    (rb"....ORTM", "an ONNX Runtime model: convert the original to .tflite"),
    (rb"\x08\x01\x12", "a TensorFlow SavedModel: convert it with tf.lite.TFLiteConverter"),
    (rb"\x89HDF", "a Keras HDF5 model: convert it with tf.lite.TFLiteConverter"),
    (rb"....ET\d\d", "an ExecuTorch program"),
    (rb"GGUF", "a GGUF model, for llama.cpp"),
    (rb"LITERTLM", "a LiteRT-LM bundle: open it with `depute chat`"),
    (rb"....\0\0\0\0\{\"", "a safetensors file, which holds weights and no graph"),
    (rb"\0{0,4}PK\x03\x04", "a ZIP archive (such as .task, .keras or .pt): unpack or convert it"),
    (rb"\x1f\x8b", "a gzip archive: unpack it"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8|BM....\0\0\0\0|RIFF....WEBP", "an image"),
    (rb"RIFF....WAVE", "a WAV recording"),
    (rb"\x93NUMPY", "a NumPy array"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html)", "a web page: download the raw file"),
)


def why_not_a_model(content: memoryview) -> str | None:
    head = bytes(content[:256])
    if head[4:8] == IDENTIFIER:
        return None
    if not head:
        return "it is empty"
    for pattern, what in _OTHER_FORMATS:
        if re.match(pattern, head, re.DOTALL):
            return f"not a TFLite model; it is {what}"
    if len(head) < 8:
        return f"it is truncated or not a TFLite model: it has only {len(head)} bytes"
    return f"not a TFLite model: its identifier is {head[4:8]!r} instead of {IDENTIFIER!r}"
