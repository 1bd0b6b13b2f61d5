import gzip
import hashlib
import io
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pooch
import pytest
import requests
from PIL import Image

from sumwise import data
from sumwise.data import named


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def idx_header(code, shape):
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)


def idx_bytes(images):
    return idx_header(0x08, images.shape) + images.tobytes()


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path, **options)
    return path


def assert_loads_as(source, expected, levels):
    dataset = data.load(source)
    np.testing.assert_array_equal(dataset.values, expected, strict=True)
    assert dataset.levels == levels
    assert dataset.values.flags.writeable
    assert dataset.values.flags.c_contiguous
    return dataset


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """Keeps every test from the network and from this computer's own copies of the data."""

    def refuse(url, **options):
        raise requests.ConnectionError(url)

    monkeypatch.setattr(requests, "get", refuse)
    monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path / "cache")
    monkeypatch.setattr(named, "_DEBIAN_FOLDER", tmp_path / "debian")
    monkeypatch.setenv("SUMWISE_DATA", str(tmp_path / "own"))


def test_importing_is_light():
    heavy = "{'torch', 'sklearn', 'PIL', 'pooch', 'matplotlib'}"
    code = f"import sys, sumwise.data, sumwise.plots; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


class TestNames:
    def test_digits_splits_are_a_fixed_partition(self):
        from sklearn.datasets import load_digits

        splits = [data.load(f"digits:{split}").values for split in ("train", "valid", "test")]
        assert [len(split) for split in splits] == [1437, 180, 180]
        images = load_digits().images.astype(np.uint8)
        assert sorted(map(bytes, np.concatenate(splits))) == sorted(map(bytes, images))
        np.testing.assert_array_equal(splits[0][:3], images[[1081, 1707, 927]])
        assert assert_loads_as("digits", splits[0], 17).names is None

    def test_a_name_wins_over_a_folder_unless_written_as_a_path(self, tmp_path, monkeypatch):
        save(tmp_path / "digits" / "a.png", noise(3, 3))
        monkeypatch.chdir(tmp_path)
        assert data.load("digits").levels == 17
        assert data.load("./digits").names == data.load(Path("digits")).names == ("a.png",)

    @pytest.mark.parametrize(
        ("source", "is_named", "validation"),
        [
            ("mnist", True, "mnist:valid"),
            ("fashion-mnist:train", True, "fashion-mnist:valid"),
            ("digits:test", True, None),
            ("./mnist", False, None),
            ("mnist.npy", False, None),
            (Path("mnist"), False, None),
        ],
    )
    def test_names_and_their_validation_splits(self, source, is_named, validation):
        assert data.is_named(source) is is_named
        assert data.validation_for(source) == validation

    def test_the_training_file_is_split_in_order(self, tmp_path):
        images = np.zeros((60_000, 28, 28), np.uint8)
        images[:, 0] = noise(60_000, 28)
        (tmp_path / "own/mnist").mkdir(parents=True)
        (tmp_path / "own/mnist/train-images-idx3-ubyte").write_bytes(idx_bytes(images))
        assert np.array_equal(data.load("mnist").values, images[:50_000])
        assert_loads_as("mnist:valid", images[50_000:], 256)

    def test_own_folder_then_debian_then_a_checked_download(self, tmp_path, monkeypatch):
        def archive(shade):
            return gzip.compress(idx_bytes(np.full((10_000, 28, 28), shade, np.uint8)), 1)

        def serve(url, **options):
            response = requests.Response()
            response.status_code, response.raw = 200, io.BytesIO(published)
            return response

        source, published = "fashion-mnist:test", archive(1)
        with pytest.raises(ValueError, match=r"ConnectionError.*SUMWISE_DATA"):
            data.load(source)
        with monkeypatch.context() as online:
            online.setattr(requests, "get", serve)
            with pytest.raises(ValueError, match="wrong checksum"):
                data.load(source)
            checksum = f"md5:{hashlib.md5(published).hexdigest()}"
            monkeypatch.setitem(named._CHECKSUMS, ("fashion-mnist", "t10k"), checksum)
            assert data.load(source).values.max() == 1
        assert data.load(source).values.max() == 1

        for shade, folder in [(2, "debian"), (3, "own")]:
            path = tmp_path / folder / "fashion-mnist" / "t10k-images-idx3-ubyte.gz"
            path.parent.mkdir(parents=True)
            path.write_bytes(archive(shade))
            assert data.load(source).values.max() == shade
        path.write_bytes(idx_bytes(noise(5, 28, 28)))
        with pytest.raises(ValueError, match="is not fashion-mnist"):
            data.load(source)

    @pytest.mark.parametrize(
        ("source", "error", "message"),
        [
            ("mnist:val", ValueError, "no split 'val'"),
            ("minst", ValueError, "minst is not a file.*mnist"),
            ("", ValueError, "empty"),
            (np.zeros(3), TypeError, "name or a path"),
        ],
    )
    def test_bad_sources(self, source, error, message):
        with pytest.raises(error, match=message):
            data.load(source)


class TestArrays:
    @pytest.mark.parametrize("pack", [bytes, gzip.compress])
    @pytest.mark.parametrize(
        ("code", "letter"), [(8, "B"), (9, "b"), (11, "h"), (12, "i"), (13, "f"), (14, "d")]
    )
    def test_every_idx_type(self, tmp_path, code, letter, pack):
        numbers = [0, 1, 2, 50, 100, 200 if letter == "B" else -100]
        content = idx_header(code, (2, 3)) + struct.pack(f">6{letter}", *numbers)
        (tmp_path / "file").write_bytes(pack(content))
        expected = np.array(numbers, letter).reshape(2, 3)
        assert_loads_as(tmp_path / "file", expected, 256 if letter == "B" else None)

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            (b"", "not an IDX"),
            (b"a,b\n1,2\n", "not an IDX"),
            (idx_header(8, (2, 2))[:-1], "inside its IDX header"),
            (idx_header(8, (2, 2)) + bytes(3), "holds less"),
            (idx_header(8, (2, 2)) + bytes(5), "holds more"),
            (idx_header(8, (2**31, 2**31)), "holds less"),
            (gzip.compress(idx_header(8, (6000, 10_000)) + noise(2**16).tobytes()), "holds less"),
            (gzip.compress(idx_bytes(noise(9, 9)))[:-12], "damaged gzip"),
            (gzip.compress(idx_bytes(noise(9, 9)))[:-8] + bytes(8), "damaged gzip"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_damaged_idx_is_named_and_allocates_little(self, tmp_path, content, message):
        (tmp_path / "bad.idx").write_bytes(content)
        tracemalloc.start()
        try:
            with pytest.raises(ValueError, match=rf"bad\.idx.*{message}"):
                data.load(tmp_path / "bad.idx")
            assert tracemalloc.get_traced_memory()[1] < 2**24
        finally:
            tracemalloc.stop()

    @pytest.mark.parametrize(
        ("stored", "dtype", "levels"),
        [
            (noise(4, 3, 2), np.uint8, 256),
            (noise(0, 3, 2), np.uint8, 256),
            (noise(4, 3) > 127, np.uint8, 2),
            (np.asfortranarray(noise(4, 3).astype(">i4")), np.int32, None),
            (np.array([[0.5, np.nan]], np.float32), np.float32, None),
        ],
    )
    def test_npy(self, tmp_path, stored, dtype, levels):
        np.save(tmp_path / "rows.npy", stored)
        assert_loads_as(str(tmp_path / "rows.npy"), stored.astype(dtype), levels)

    @pytest.mark.parametrize("stored", [np.array([{}]), np.array(["a"]), np.array([1j]), 3.0])
    def test_npy_must_hold_rows_of_real_numbers(self, tmp_path, stored):
        np.save(tmp_path / "bad.npy", stored)
        with pytest.raises(ValueError, match=r"bad\.npy"):
            data.load(tmp_path / "bad.npy")

    @pytest.mark.parametrize("length", [0, 5, 40, -1])
    def test_truncated_npy(self, tmp_path, length):
        path = tmp_path / "bad.npy"
        np.save(path, noise(4, 4))
        path.write_bytes(path.read_bytes()[:length])
        with pytest.raises(ValueError, match=r"bad\.npy is damaged"):
            data.load(path)


class TestImages:
    @pytest.mark.parametrize("suffix", [".png", ".PNG", ".bmp", ".tif", ".webp", ".ppm"])
    @pytest.mark.parametrize("shape", [(5, 7), (5, 7, 3)])
    def test_written_images_read_back_exactly(self, tmp_path, suffix, shape):
        path = tmp_path / f"a{suffix}"
        data.write_image(path, noise(*shape))
        assert assert_loads_as(path, noise(*shape)[None], 256).names == (path.name,)
        assert list(tmp_path.iterdir()) == [path]

    def test_palette_one_bit_and_cmyk(self, tmp_path):
        indices, palette = noise(4, 6) % 4, noise(4, 3, seed=1)
        indexed = Image.fromarray(indices)
        indexed.putpalette(palette.tobytes())
        assert_loads_as(save(tmp_path / "a.gif", indexed), palette[indices][None], 256)
        bits = indices > 1
        assert_loads_as(save(tmp_path / "b.png", bits), bits[None] * np.uint8(255), 256)
        red = data.load(save(tmp_path / "c.jpg", Image.new("CMYK", (8, 8), (0, 255, 255, 0))))
        assert np.abs(red.values - np.array([255, 0, 0])).max() <= 2

    @pytest.mark.parametrize(
        ("name", "dtype"), [("a.png", "<u2"), ("a.tif", "<u2"), ("a.tif", ">u2"), ("a.pgm", "i4")]
    )
    def test_sixteen_bits_are_scaled(self, tmp_path, name, dtype):
        deep = np.array([[0, 128, 129, 257, 32896, 65535]], dtype)
        assert_loads_as(save(tmp_path / name, deep), np.uint8([[[0, 0, 1, 1, 128, 255]]]), 256)

    def test_transparency_is_laid_over_white(self, tmp_path):
        picture = Image.fromarray(noise(5, 5, 4))
        expected = Image.alpha_composite(Image.new("RGBA", (5, 5), "white"), picture)
        assert_loads_as(save(tmp_path / "a.png", picture), np.array(expected)[None, ..., :3], 256)
        for dtype, grey in [(np.uint8, 9), (np.uint16, 9 * 257)]:
            path = save(tmp_path / "b.png", np.array([[0, grey]], dtype), transparency=0)
            assert_loads_as(path, np.uint8([[[255, 9]]]), 256)

    @pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
    def test_exif_rotation(self, tmp_path, suffix):
        exif = Image.Exif()
        exif[0x0112] = 6
        unturned = data.load(save(tmp_path / f"a{suffix}", noise(4, 6))).values
        path = save(tmp_path / f"b{suffix}", noise(4, 6), exif=exif)
        assert_loads_as(path, np.rot90(unturned, -1, axes=(1, 2)), 256)

    def test_images_that_would_be_misread_are_refused(self, tmp_path):
        with pytest.raises(ValueError, match=r"a\.tif has float32"):
            data.load(save(tmp_path / "a.tif", np.ones((2, 2), np.float32)))
        more = [Image.fromarray(noise(2, 2, seed=1))]
        with pytest.raises(ValueError, match=r"b\.tif holds several frames"):
            data.load(save(tmp_path / "b.tif", noise(2, 2), save_all=True, append_images=more))

    def test_a_refused_write_leaves_the_old_file(self, tmp_path):
        path = save(tmp_path / "a.png", noise(2, 2))
        with pytest.raises(TypeError, match="uint8"):
            data.write_image(path, np.zeros((2, 2)))
        with pytest.raises(ValueError, match="must be"):
            data.write_image(path, noise(2, 2, 5))
        with pytest.raises(ValueError, match="suffix"):
            data.write_image(tmp_path / "a.txt", noise(2, 2))
        assert_loads_as(tmp_path, noise(2, 2)[None], 256)


class TestFolders:
    def test_natural_order_without_hidden_and_stray_files(self, tmp_path):
        folder = tmp_path / ".inside-a-hidden-folder"
        names = ("2.png", "10.BMP", "a/é 1.png", "B9/1.png", "B10/1.png")
        images = noise(5, 4, 3)
        for name, image in zip(names, images, strict=True):
            save(folder / name, image)
        save(folder / ".thumbnails" / "1.png", noise(9, 9))
        for stray in ["._2.png", "labels.csv", "Thumbs.db", "paper.pdf"]:
            (folder / stray).write_text("not an image")
        assert assert_loads_as(folder, images, 256).names == names

    def test_linked_folders_are_followed_but_not_round_a_loop(self, tmp_path):
        save(tmp_path / "elsewhere" / "a.png", noise(2, 2))
        (tmp_path / "set").mkdir()
        (tmp_path / "set" / "link").symlink_to(tmp_path / "elsewhere")
        (tmp_path / "set" / "loop").symlink_to(tmp_path / "set")
        assert data.load(tmp_path / "set").names == ("link/a.png",)

    def test_grey_until_one_picture_has_colour(self, tmp_path):
        grey, colour = noise(4, 3), noise(4, 3, 3)
        grey_as_rgb = np.dstack([grey] * 3)
        save(tmp_path / "1.png", grey_as_rgb)
        save(tmp_path / "3.png", grey)
        assert_loads_as(tmp_path, np.stack([grey, grey]), 256)
        save(tmp_path / "2.png", colour)
        assert_loads_as(tmp_path, np.stack([grey_as_rgb, colour, grey_as_rgb]), 256)

    def test_faults_name_their_files(self, tmp_path):
        with pytest.raises(ValueError, match="no image files"):
            data.load(tmp_path)
        whole = save(tmp_path / "a.png", noise(20, 20)).read_bytes()
        save(tmp_path / "b.png", noise(20, 21))
        with pytest.raises(ValueError, match=r"a\.png is 20 high by 20 wide and b\.png is 20 high"):
            data.load(tmp_path)
        for damaged in [b"", whole[:200]]:
            (tmp_path / "b.png").write_bytes(damaged)
            with pytest.raises(ValueError, match=r"b\.png"):
                data.load(tmp_path)


HOLE = np.zeros((8, 12), bool)
HOLE[1:5, 2:9] = True


def paint(inside, outside, dtype=np.uint8):
    return np.array([outside, inside], dtype)[HOLE.astype(int)]


class TestMasks:
    @pytest.mark.parametrize(
        ("name", "rows"),
        [
            ("left", ["11000"] * 4),
            ("right", ["00011"] * 4),
            ("top", ["11111"] * 2 + ["00000"] * 2),
            ("bottom", ["00000"] * 2 + ["11111"] * 2),
            ("centre", ["00000", "01100", "01100", "00000"]),
            ("center", ["00000", "01100", "01100", "00000"]),
        ],
    )
    def test_named_shapes(self, name, rows):
        expected = np.array([[mark == "1" for mark in row] for row in rows])
        np.testing.assert_array_equal(data.read_mask(name, (4, 5)), expected, strict=True)
        assert data.read_mask(name, (1, 1)).all()

    @pytest.mark.parametrize(
        ("name", "picture"),
        [
            ("one-bit.png", HOLE),
            ("grey.png", paint(255, 0)),
            ("noisy.jpg", paint([255] * 3, [0] * 3)),
            ("zero-one.png", paint(1, 0)),
            ("zero-one-opaque.png", paint([1, 1, 1, 255], [0, 0, 0, 255])),
            ("deep.png", paint(65535, 0, np.uint16)),
            ("deep-zero-one.png", paint(1, 0, np.uint16)),
            ("float.tif", paint(1, 0, np.float32)),
            ("on-clear-black.png", paint([255] * 4, [0] * 4)),
            ("on-clear-white.png", paint([255] * 4, [255, 255, 255, 0])),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_white_is_missing(self, tmp_path, name, picture):
        mask = data.read_mask(save(tmp_path / name, picture), HOLE.shape)
        np.testing.assert_array_equal(mask, HOLE, strict=True)

    def test_a_black_mask_hides_nothing(self, tmp_path):
        assert not data.read_mask(save(tmp_path / "a.png", paint(0, 0)), HOLE.shape).any()

    @pytest.mark.parametrize(
        ("picture", "message"),
        [
            (paint([0, 0, 0, 255], [0] * 4), "transparent"),
            (paint([255, 255, 255, 0], [0, 0, 0, 255]), "transparent"),
            (paint([255, 255, 0, 255], [0] * 4), "transparent"),
            (paint([255, 0, 0], [255] * 3), "not black and white"),
            (paint(40, 0), "not black and white"),
            (paint(255, 140), "not black and white"),
            (HOLE.T, "12 high by 8 wide, but the image is 8 high by 12 wide"),
        ],
    )
    def test_doubtful_masks_are_refused(self, tmp_path, picture, message):
        with pytest.raises(ValueError, match=rf"mask\.png.*{message}"):
            data.read_mask(save(tmp_path / "mask.png", picture), HOLE.shape)

    def test_an_unknown_name_lists_the_shapes(self):
        with pytest.raises(ValueError, match=", ".join(data.MASK_SHAPES)):
            data.read_mask("middle", (4, 4))


class TestPixels:
    def test_every_number_of_levels_scales_to_nearest_and_back(self):
        for levels in range(2, 257):
            values = np.arange(levels, dtype=np.uint8)
            pixels = data.to_pixels(values, levels)
            assert pixels.dtype == np.uint8
            assert np.abs(pixels - np.linspace(0, 255, levels)).max() <= 0.5 + 1e-9
            np.testing.assert_array_equal(data.from_pixels(pixels, levels), values, strict=True)

    def test_floats_are_rounded_and_saturate(self):
        assert data.to_pixels([-3, 0.4, 0.6, 254.7, 300], 256).tolist() == [0, 0, 1, 255, 255]
        with pytest.raises(ValueError, match="NaN"):
            data.to_pixels([np.nan], 256)

    @pytest.mark.parametrize("pixel", [1, 16.5, 256, -1, np.nan])
    def test_pixels_between_levels_are_refused(self, pixel):
        with pytest.raises(ValueError, match="17 evenly spaced"):
            data.from_pixels([0, pixel], 17)
