"""From an image file's bytes to its picture, where Pillow alone would get some of them wrong."""

import contextlib
import io
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from sumwise.data.picture import Picture

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# Tags of TIFF, and so of EXIF.
SUBFILE, BITS, PHOTOMETRIC, ORIENTATION, PLANAR, EXTRA_SAMPLES = 254, 258, 262, 274, 284, 338
WHITE = 2**16 - 1

Layers = tuple[np.ndarray, np.ndarray | None]  # colour and alpha


def decode(path: Path) -> Picture:
    """The picture in a file, upright and at its own depth."""
    from PIL import Image

    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory and scrambles a rotated one.
        content = path.read_bytes()
        with Image.open(io.BytesIO(content)) as image:
            profile = image.info.get("icc_profile") if image.mode not in ("CMYK", "LAB") else None
            bits = _colour_bits(image, content)
            colour, alpha = _deep_layers(image, content, bits) if bits > 8 else _layers(image)
            turn = image.getexif().get(ORIENTATION)  # gone if loading has turned it, as for a TIFF
            several = _has_more_frames(image)
    except Image.UnidentifiedImageError as error:
        raise ValueError(f"{path} is damaged, or is not an image in a known format") from error
    except Exception as error:  # On damaged files, decoders raise errors of many types.
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read the image {path}: {cause}") from error
    if several:
        raise ValueError(f"{path} holds several frames; save each as its own image")
    alpha = None if alpha is None else _upright(alpha, turn)
    return Picture(_upright(colour, turn), alpha, profile)


def size_of(path: Path) -> tuple[int, int]:
    """The height and width. Only a picture that is turned or damaged is decoded."""
    from PIL import Image

    with contextlib.suppress(Exception), Image.open(path) as image:
        if Image.Image.getexif(image).get(ORIENTATION, 1) < 5:  # a PNG's own would decode it
            return image.height, image.width
    height, width = decode(path).colour.shape[:2]
    return height, width


def _has_more_frames(image: "ImageFile") -> bool:
    """A camera's MPO file is one photo followed by its previews, and a TIFF may mark thumbnails."""
    from PIL.ImageSequence import Iterator

    if not getattr(image, "is_animated", False) or image.format == "MPO":
        return False
    if image.format != "TIFF":
        return True
    return any(page.tell() and not page.getexif().get(SUBFILE, 0) & 1 for page in Iterator(image))


def _layers(image: "ImageFile") -> Layers:
    if not image.mode.startswith(("I", "F")):
        mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
        return _parted(np.asarray(image.convert(mode + "A" * image.has_transparency_data)))
    grey = np.asarray(image)  # Pillow's own conversion of deep pixels clips them at 255
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        grey = grey.astype(np.uint16)
        if image.format == "TIFF":
            grey = _stretched(grey, _tag(image, BITS))
            grey = WHITE - grey if _tag(image, PHOTOMETRIC, 1) == 0 else grey
    key = image.info.get("transparency")
    return grey, None if key is None else (grey != key) * np.uint16(WHITE)


def _colour_bits(image: "ImageFile", content: bytes) -> int:
    """Past 8, Pillow keeps only the high bytes, and in JPEG 2000 it rounds white over to black."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return 8
    if image.format == "JPEG2000":  # in the SIZ segment, which starts the codestream
        is_signed, bits = divmod(content[content.index(b"\xff\x4f\xff\x51") + 42], 128)
        return 8 if is_signed else bits + 1
    if image.format == "PNG":
        return 16 if ";16" in str(image.tile[0][3]) else 8
    return _tag(image, BITS, 8) if image.format == "TIFF" else 8


def _deep_layers(image: "ImageFile", content: bytes, bits: int) -> Layers:
    import imagecodecs

    name = {"PNG": "png", "TIFF": "tiff", "JPEG2000": "jpeg2k"}[str(image.format)]
    channels = _stretched(getattr(imagecodecs, f"{name}_decode")(content), bits)
    if image.format != "TIFF":
        return _parted(channels)
    if _tag(image, PLANAR) == 2:
        channels = np.moveaxis(channels, 0, -1)
    colour, alpha = _parted(channels[..., : len(image.mode)])  # a further channel may not be alpha
    if alpha is not None and _tag(image, EXTRA_SAMPLES) == 1:  # premultiplied
        plain = colour * (WHITE / alpha.clip(min=1)[..., None])
        colour = plain.round().clip(max=WHITE).astype(np.uint16)
    return colour, alpha


def _tag(image: "ImageFile", tag: int, default: int = 0) -> int:
    return int(np.ravel(image.getexif().get(tag, default))[0])


def _stretched(values: np.ndarray, bits: int) -> np.ndarray:
    if bits >= 16 or values.dtype != np.uint16:
        return values
    return np.rint(values * np.float32(WHITE / (2**bits - 1))).astype(np.uint16)


def _parted(channels: np.ndarray) -> Layers:
    if channels.shape[2:] == (2,):
        return channels[..., 0], channels[..., 1]
    return (channels[..., :3], channels[..., 3]) if channels.shape[2:] == (4,) else (channels, None)


def _upright(layer: np.ndarray, turn: object) -> np.ndarray:
    """Pillow's own turning rewrites the other tags, and fails on any that a camera mistyped."""
    if turn not in range(2, 9):
        return layer
    down, across = (-1 if turn in flips else 1 for flips in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return (layer.swapaxes(0, 1) if turn in (5, 6, 7, 8) else layer)[::down, ::across].copy()
