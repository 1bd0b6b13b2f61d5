"""Image files that Pillow alone would misread."""

import struct

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

from sumwise import data

RAMP = np.array([[0, 128, 255], [255, 64, 0]], np.uint8)
COLOUR = np.dstack([RAMP, RAMP[::-1], RAMP[:, ::-1]])


def deep(pixels, bits=16):
    return np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)


def tiff(samples, bits, photometric, extra=None):
    """One uncompressed strip, little-endian."""
    height, width, count = np.atleast_3d(samples).shape
    body = samples.astype("<u2").tobytes()
    if bits == 12:
        lines = ("".join(f"{value:012b}" for value in row) + "0000" for row in samples.tolist())
        body = b"".join(int(line, 2).to_bytes(5) for line in lines)
    tags = {256: width, 257: height, 258: bits, 259: 1, 262: photometric, 273: 8, 277: count}
    tags |= {278: height, 279: len(body)} | ({} if extra is None else {338: extra})
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(body))
    return start + body + struct.pack("<H", len(tags)) + entries + bytes(4)


FIFTH = np.full_like(RAMP, 51)
FAINT = np.rint(255 - (255 - COLOUR) / 5)
FILES = {
    "white-is-zero.tif": (lambda: tiff(deep(255 - RAMP), 16, 0), RAMP),
    "twelve-bits.tif": (lambda: tiff(deep(RAMP, 12), 12, 1), RAMP),
    "infrared.tif": (lambda: tiff(deep(np.dstack([COLOUR, FIFTH])), 16, 2, extra=0), COLOUR),
    "alpha.tif": (lambda: tiff(deep(np.dstack([COLOUR, FIFTH])), 16, 2, extra=2), FAINT),
    "premultiplied.tif": (
        lambda: tiff(deep(np.dstack([COLOUR / 5, FIFTH])), 16, 2, extra=1),
        FAINT,
    ),
    "eight.jp2": (lambda: imagecodecs.jpeg2k_encode(COLOUR), COLOUR),
    "twelve.jp2": (lambda: imagecodecs.jpeg2k_encode(deep(COLOUR, 12), bitspersample=12), COLOUR),
    "sixteen.jp2": (lambda: imagecodecs.jpeg2k_encode(deep(COLOUR)), COLOUR),
}


@pytest.mark.parametrize("name", FILES)
def test_a_deep_file_reads_as_its_eight_bit_twin(tmp_path, name):
    encode, expected = FILES[name]
    (tmp_path / name).write_bytes(encode())
    assert np.array_equal(data.read_picture(tmp_path / name).pixels, expected)


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
@pytest.mark.parametrize("turn", range(1, 9))
def test_every_turn_is_pillows(tmp_path, suffix, turn):
    image, path = Image.fromarray(COLOUR), tmp_path / f"turned.{suffix}"
    image.getexif()[274] = turn
    image.save(path, exif=image.getexif(), lossless=True)
    assert np.array_equal(data.read_picture(path).pixels, ImageOps.exif_transpose(image))


def test_a_mistyped_tag_does_not_stop_a_turn(tmp_path):
    entries = struct.pack("<HHI4sHHI4s", 274, 3, 1, b"\6", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + entries + bytes(4)
    Image.fromarray(RAMP).save(tmp_path / "camera.jpg", exif=exif)
    assert data.read_picture(tmp_path / "camera.jpg").pixels.shape == (3, 2)


def test_a_thumbnail_is_not_a_second_frame(tmp_path):
    thumbnail = Image.fromarray(COLOUR[:1, :1])
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    Image.fromarray(COLOUR).save(tmp_path / "scan.tif", save_all=True, append_images=[thumbnail])
    assert np.array_equal(data.read_picture(tmp_path / "scan.tif").pixels, COLOUR)


def test_a_narrow_noisy_picture_is_written(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (600, 1), np.uint8)
    data.write_picture(tmp_path / "narrow.png", data.Picture(pixels))
    assert np.array_equal(data.read_picture(tmp_path / "narrow.png").pixels, pixels)
