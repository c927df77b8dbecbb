"""What a file holds, according to the classes that LiteRT generates from its schema."""

import io
import struct
import zipfile

import flatbuffers
import numpy as np
import pytest

generated = pytest.importorskip("ai_edge_litert.schema_py_generated")

OFFSETS = {"offset": "size", "largeCustomOptionsOffset": "largeCustomOptionsSize"}


def unpack(content):
    return generated.ModelT.InitFromPackedBuf(content)


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def plain(value, content):
    """Every field, with absent apart from empty. A file offset becomes the bytes that lie there."""
    if isinstance(value, np.ndarray):
        return value.dtype.str, value.tobytes()
    if isinstance(value, list):
        return [plain(each, content) for each in value]
    if not hasattr(value, "Pack"):
        return value
    fields = {name: plain(each, content) for name, each in vars(value).items()}
    for offset, size in OFFSETS.items():
        if size in fields and fields[offset] > 1:
            fields[offset] = bytes(content[fields[offset] :][: fields[size]])
    return {"table": type(value).__name__, **fields}


def differences(a, b, path="model"):
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        return [found for key in a for found in differences(a[key], b[key], f"{path}.{key}")]
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        pairs = enumerate(zip(a, b, strict=True))
        return [found for i, pair in pairs for found in differences(*pair, f"{path}[{i}]")]
    return [] if a == b else [path]


def changes(before, after):
    """The paths of the fields that differ between two files."""
    return differences(*(plain(unpack(content), content) for content in (before, after)))


def packed_files(content):
    """Read by `zipfile`, which makes up for offsets that do not count from the file's start."""
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return None
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return archive.comment, [
            (e.filename, e.date_time, e.compress_type, e.comment, e.extra, archive.read(e))
            for e in archive.infolist()
        ]


def names_at_stated_offsets(content):
    """Follows the ZIP's offsets as they stand, as in PKWARE's APPNOTE, 4.3.7 to 4.3.16."""
    count, _, position = struct.unpack_from("<HII", content, content.rindex(b"PK\5\6") + 10)
    assert content[position : position + 4] == (b"PK\1\2" if count else b"PK\5\6")
    names = []
    for _ in range(count):
        *sizes, header = struct.unpack_from("<HHH8xI", content, position + 28)
        names.append(content[position + 46 :][: sizes[0]])
        assert content[header : header + 4] == b"PK\3\4"
        assert content[header + 30 :].startswith(names[-1])
        position += 46 + sum(sizes)
    return names


def assert_nothing_lost(original, written):
    assert changes(original, written) == []
    files = packed_files(original)
    assert packed_files(written) == files
    if files:
        assert len(names_at_stated_offsets(written)) == len(files[1])
