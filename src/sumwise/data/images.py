"""One image file, read or written."""

import zlib
from pathlib import Path

import numpy as np

from sumwise.data.decoding import decode
from sumwise.data.picture import Picture
from sumwise.storage import at_home, replacing

# HEIC needs a Pillow plug-in. It is listed so that such photos are an error, not passed over.
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jp2", ".jpeg", ".jpg", ".pbm", ".pgm"}
    | {".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"}
)
_PNG_HEADER_BYTES = 33


def read_picture(path: str | Path) -> Picture:
    """An image file with 8 or 16 bits in each channel."""
    picture = decode(at_home(path))
    if picture.colour.dtype not in (np.uint8, np.uint16):
        raise ValueError(
            f"{path} has {picture.colour.dtype} pixels, whose range is unknown; "
            "save it with 8 or 16 unsigned bits, or as .npy"
        )
    return picture


def write_picture(path: str | Path, picture: Picture) -> None:
    """Writes a PNG that keeps the picture's depth, alpha and ICC profile."""
    import imagecodecs
    from PIL.PngImagePlugin import putchunk

    if Path(path).suffix.lower() != ".png":
        raise ValueError(f"a picture is written as a .png file, not as {path}")
    channels = np.dstack([picture.colour, *([] if picture.alpha is None else [picture.alpha])])
    room = 2 * channels.nbytes + 4096  # its own guess is too little for a narrow, noisy picture
    encoded = imagecodecs.png_encode(np.ascontiguousarray(channels), level=3, out=room)
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(encoded[:_PNG_HEADER_BYTES])
        if picture.profile:
            putchunk(file, b"iCCP", b"ICC Profile\0\0" + zlib.compress(picture.profile))
        file.write(encoded[_PNG_HEADER_BYTES:])


def write_image(path: str | Path, pixels: np.ndarray) -> None:
    """Writes uint8 [H, W] or [H, W, 3] in the format that the suffix names."""
    from PIL import Image

    path, pixels = Path(path), np.asarray(pixels)
    if pixels.dtype != np.uint8:
        raise TypeError(f"the pixels for {path} must be uint8, not {pixels.dtype}; see to_pixels")
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)) or pixels.size == 0:
        raise ValueError(f"the pixels for {path} must be [H, W] or [H, W, 3], not {pixels.shape}")
    if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
        raise ValueError(f"{path} does not end in the suffix of an image format, such as .png")
    try:
        with replacing(path) as temporary:
            # WebP is lossy unless told; the other formats ignore the option.
            Image.fromarray(pixels).save(temporary, lossless=True)
    except OSError as error:
        raise ValueError(f"cannot write {path}: {error.strerror or error}") from error
