import numpy as np
import pytest
from matplotlib import rc_context
from PIL import Image

from sumwise.plots import contact_sheet, save_curves, save_inpaintings


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


@pytest.mark.parametrize(("shape", "factor"), [((8, 6), 7), ((20, 28, 3), 2), ((70, 64), 1)])
def test_contact_sheet_holds_each_image_enlarged_in_reading_order(shape, factor):
    images = noise(5, *shape)
    height, width = shape[0] * factor, shape[1] * factor
    sheet = contact_sheet(images)
    assert sheet.dtype == np.uint8
    assert sheet.shape == (2 * height + 6, 3 * width + 8, *shape[2:])
    for index, image in enumerate(images):
        top, left = 2 + index // 3 * (height + 2), 2 + index % 3 * (width + 2)
        enlarged = Image.fromarray(image).resize((width, height), Image.Resampling.NEAREST)
        np.testing.assert_array_equal(sheet[top : top + height, left : left + width], enlarged)
    assert contact_sheet(images, columns=5).shape[:2] == (height + 4, 5 * width + 12)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((np.zeros((2, 4, 4)),), TypeError, "uint8"),
        ((noise(4, 4),), ValueError, "must be"),
        ((noise(2, 4, 4, 2),), ValueError, "must be"),
        ((noise(0, 4, 4),), ValueError, "nothing to draw"),
        ((noise(2, 4, 4), 0), ValueError, "columns"),
    ],
)
def test_contact_sheet_refuses_what_it_cannot_draw(arguments, error, message):
    with pytest.raises(error, match=message):
        contact_sheet(*arguments)


@pytest.mark.parametrize("channels", [(), (3,)])
def test_inpaintings_are_drawn_pixel_for_pixel_with_only_the_hole_tinted(tmp_path, channels):
    originals, filled = noise(20, 56, 56, *channels), noise(20, 56, 56, *channels, seed=1)
    missing = np.arange(56) < 20
    save_inpaintings(tmp_path / "holes.png", originals, missing, {"mean": filled})

    picture = np.asarray(Image.open(tmp_path / "holes.png").convert("RGB"))
    assert picture.shape[0] == 3 * 58 + 2
    original, tinted, mean = (picture[top : top + 56, -58:-2] for top in (2, 60, 118))
    assert (original == np.atleast_3d(originals[15])).all()
    assert (mean == np.atleast_3d(filled[15])).all()
    assert (tinted[:, 20:] == original[:, 20:]).all()
    assert (tinted[:, :20, 0] > tinted[:, :20, 2]).all()
    assert picture[:, : -16 * 58 - 2].min() < 100, "the labels are absent"


def test_inpaintings_of_other_shapes_are_refused(tmp_path):
    images = noise(2, 4, 4)
    with pytest.raises(ValueError, match="mask of shape"):
        save_inpaintings(tmp_path / "a.png", images, np.ones((3, 3), bool), {})
    with pytest.raises(ValueError, match="mode has shape"):
        save_inpaintings(tmp_path / "a.png", images, np.ones((4, 4), bool), {"mode": images[:1]})
    assert not list(tmp_path.iterdir())


def test_curves_of_any_length_are_drawn(tmp_path):
    save_curves(tmp_path / "curves.png", {"train": [3, 2, 1.5], "valid": [2.5]}, "bits")
    picture = np.asarray(Image.open(tmp_path / "curves.png").convert("RGB"))
    for colour in [(31, 119, 180), (255, 127, 14)]:
        assert (picture == colour).all(axis=2).any()


def test_a_users_tight_setting_does_not_crop_the_inpaintings(tmp_path):
    images, paths = noise(2, 8, 8), (tmp_path / "plain.png", tmp_path / "tight.png")
    for path, box in zip(paths, (None, "tight"), strict=True):
        with rc_context({"savefig.bbox": box}):
            save_inpaintings(path, images, np.eye(8, dtype=bool), {"mean": images})
    np.testing.assert_array_equal(*map(Image.open, paths))
