"""Reading a file that the user named, and decoding text in whichever encoding it has."""

from pathlib import Path

from depute.errors import InputError

MAX_FILE_BYTES = 2 << 30


def read_file(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    chunks, size = [], 0
    try:
        with path.open("rb") as file:  # in pieces, since a pipe does not tell its size
            while size <= limit and (chunk := file.read(1 << 24)):
                chunks.append(chunk)
                size += len(chunk)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if size > limit:
        raise InputError(f"{path}: the file is over the limit of {limit:,} bytes")
    if not size:
        raise InputError(f"{path}: the file is empty")
    if chunks[0].startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: this is a Git LFS pointer, not the file: run `git lfs pull`")
    return b"".join(chunks)


def decode_text(content: bytes) -> str:
    """Decodes Unicode, a Windows code page, KOI8 or one of the East Asian encodings."""
    import chardet

    # Rarer encodings would win by chance on a few short lines, and UTF-7 and HZ look like ASCII.
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(content, encoding_era=era, max_bytes=len(content) + 1)
    return content.decode(found["encoding"] or "utf-8", "replace")
