"""What follows a model in its file. Usually that is nothing, or a ZIP of labels."""

import io
import struct
import zipfile
from typing import Any

from depute.errors import ModelError
from depute.model.write.builder import ALIGNMENT, File
from depute.model.write.fields import name_of
from depute.model.write.original import Original

_ZIP_ERRORS = zipfile.BadZipFile, struct.error, OSError, RuntimeError, ValueError, OverflowError
_UTF8_FLAG = 0x800


def add_trailer(file: File, original: Original) -> None:
    """Bytes that are no ZIP are copied as they are, but for the zeros that pad up to them."""
    content, end = original.content, original.end
    archive = _archive(content, end)
    start = _start(archive) if archive else len(content)
    if unknown := content[end:start].tobytes().lstrip(b"\0"):
        if any(name_of(each.get("name")) == "NPU_BYTE_CODE" for each in original.all("metadata")):
            raise ModelError("its NPU code is in an old format, which cannot be moved")
        file.add(bytes((start - len(unknown) - file.size) % ALIGNMENT))
        file.add(unknown)
    if archive:
        # The entries stay as they are. Their offsets count from the start of the whole file.
        shift = file.size - start
        file.add(content[start : archive.start_dir])
        with zipfile.ZipFile(_Appender(file), "w") as moved:
            moved.comment = archive.comment
            moved.filelist = [_Moved(entry, shift) for entry in archive.infolist()]


def _archive(content: memoryview, end: int) -> zipfile.ZipFile | None:
    """None if it is damaged, or starts before `end` and so is some buffer's own."""
    try:
        with zipfile.ZipFile(_View(content)) as archive:
            headers = (bytes(content[entry.header_offset :][:4]) for entry in archive.infolist())
            is_whole = all(header == b"PK\3\4" for header in headers)
            return archive if is_whole and _start(archive) >= end else None
    except _ZIP_ERRORS:
        return None


def _start(archive: zipfile.ZipFile) -> int:
    return min([archive.start_dir, *(entry.header_offset for entry in archive.infolist())])


class _Moved(zipfile.ZipInfo):
    def __init__(self, entry: zipfile.ZipInfo, shift: int) -> None:
        for name in zipfile.ZipInfo.__slots__:
            setattr(self, name, getattr(entry, name, None))
        self.header_offset += shift

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        """The name's own bytes. `zipfile` would recode a name that lacks the flag for UTF-8."""
        encoding = "utf-8" if self.flag_bits & _UTF8_FLAG else "cp437"
        return self.orig_filename.encode(encoding), self.flag_bits


class _View(io.RawIOBase):
    """Reads a model's bytes without the copy that `BytesIO` would make."""

    def __init__(self, content: memoryview) -> None:
        self._content, self._position = content, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._content))[whence]
        if position < 0:
            raise OSError("before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = self._content[self._position :][: None if size < 0 else size]
        self._position += len(data)
        return data.tobytes()


class _Appender(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self._file = file

    def write(self, piece: Any) -> int:
        self._file.add(piece)
        return len(piece)

    def tell(self) -> int:
        return self._file.size
