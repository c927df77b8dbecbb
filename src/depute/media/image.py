"""Images of any size and mode."""

import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from depute.errors import InputError

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def image_suffixes() -> list[str]:
    documents = ("EPS", "HDF5", "MPEG", "GRIB", "BUFR", "WMF")  # which Pillow only recognises
    formats = Image.registered_extensions().items()
    return [suffix for suffix, name in formats if name in Image.OPEN and name not in documents]


def decode_image(content: bytes) -> Image.Image:
    """Returns the image, rotated as its EXIF says and with 8 bits to a channel."""
    Image.init()
    formats = [name for name in Image.ID if name != "EPS"]  # Pillow would run Ghostscript on it
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about odd EXIF tags and large photos
            image: Image.Image = Image.open(io.BytesIO(content), formats=formats)
            image.load()
            image = ImageOps.exif_transpose(image)
    except UnidentifiedImageError:
        raise InputError("it is not an image, a WAV file, or a .npy or .npz file") from None
    except Exception as error:  # each of Pillow's decoders has its own
        raise InputError(f"the image cannot be read: {error}") from None
    return _eight_bit(image) if image.mode == "F" or image.mode.startswith("I") else image


def pixels(image: Image.Image, height: int, width: int, channels: int) -> np.ndarray:
    """Resizes to uint8 [height, width, channels]. Without alpha, transparency shows white."""
    if image.has_transparency_data and channels != 4:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in _MODES.values():
        image = image.convert("RGBA" if channels == 4 else "RGB")
    resized = image.convert(_MODES[channels]).resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(resized).reshape(height, width, channels)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey images instead of scaling them."""
    values = np.nan_to_num(np.asarray(image, np.float64))
    if image.mode.startswith("I;16") or values.max() > 255:
        values = values / 257
    elif image.mode == "F" and values.max() <= 1:
        values = values * 255
    return Image.fromarray(np.rint(values).clip(0, 255).astype(np.uint8))
