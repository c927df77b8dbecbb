"""Text files, in whichever encoding they were saved."""


def decode_text(content: bytes) -> str:
    """Decodes Unicode, a Windows code page, KOI8 or one of the East Asian encodings."""
    import chardet

    # Rarer encodings would win by chance on a few short lines, and UTF-7 and HZ look like ASCII.
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(content, encoding_era=era, max_bytes=len(content) + 1)
    return content.decode(found["encoding"] or "utf-8", "replace")
