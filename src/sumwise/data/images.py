"""One image file, read or written."""

from pathlib import Path

import numpy as np

# HEIC needs a Pillow plug-in. It is listed so that such photos are an error, not passed over.
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".jfif", ".jp2", ".jpeg", ".jpg", ".pbm", ".pgm"}
    | {".png", ".pnm", ".ppm", ".tga", ".tif", ".tiff", ".webp"}
)


def decode(path: Path) -> tuple[np.ndarray, np.ndarray | None]:
    """An upright picture, [H, W] or [H, W, 3] at its own depth, and its uint8 alpha if any."""
    from PIL import Image, ImageOps

    try:
        # Given a name, Pillow maps an uncompressed TIFF into memory and scrambles a rotated one.
        with path.open("rb") as file, Image.open(file) as image:
            # A camera's MPO file is one JPEG photo followed by its previews.
            several = getattr(image, "is_animated", False) and image.format != "MPO"
            ImageOps.exif_transpose(image, in_place=True)
            alpha = None
            if image.mode.startswith(("I", "F")):
                # Pillow's own conversion of deep pixels clips them at 255.
                colour = np.asarray(image)
                if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
                    colour = colour.astype(np.uint16)
                if "transparency" in image.info:
                    alpha = (colour != image.info["transparency"]) * np.uint8(255)
            elif image.has_transparency_data:
                channels = np.asarray(image.convert("RGBA"))
                colour, alpha = channels[..., :3], channels[..., 3]
            else:
                colour = np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))
    except Image.UnidentifiedImageError as error:
        raise ValueError(f"{path} is damaged, or is not an image in a known format") from error
    except Exception as error:  # On damaged files, Pillow's decoders raise errors of many types.
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read the image {path}: {cause}") from error
    if several:
        raise ValueError(f"{path} holds several frames; save each as its own image")
    return colour, alpha


def read_image(path: Path) -> np.ndarray:
    """A picture as uint8: [H, W] if every pixel is grey, otherwise [H, W, 3]."""
    pixels, alpha = decode(path)
    if pixels.dtype == np.uint16:
        pixels = np.rint(pixels / 257).astype(np.uint8)
    elif pixels.dtype != np.uint8:
        raise ValueError(
            f"{path} has {pixels.dtype} pixels, whose range is unknown; "
            "save it with 8 or 16 unsigned bits, or as .npy"
        )
    if alpha is not None:
        pixels = _over_white(pixels, alpha)
    if pixels.ndim == 3 and (pixels[..., 1:] == pixels[..., :1]).all():
        return pixels[..., 0]
    return pixels


def _over_white(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    opacity = (alpha if pixels.ndim == 2 else alpha[..., None]) / np.float32(255)
    return np.rint(255 - (255 - pixels) * opacity).astype(np.uint8)


def write_image(path: str | Path, pixels: np.ndarray) -> None:
    """Writes uint8 [H, W] or [H, W, 3] in the format that the suffix names."""
    from PIL import Image

    from sumwise.storage import replacing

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
