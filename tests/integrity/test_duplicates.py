import contextlib
import itertools
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from support.photos import draw_part, draw_photo, draw_plain_image, save_images

from auditor.core.image_file import ImageFile
from auditor.datasets import Dataset, Sample
from auditor.execution.cache import ResultCache
from auditor.integrity import fingerprints
from auditor.integrity.duplicates import NO_MATCH, find_duplicates, find_overlap, mark_duplicates

TRANSFORMS = {
    "recompressed": lambda image: image,
    "halved": lambda image: image.resize((64, 48)),
    "stretched": lambda image: image.resize((160, 160)),
    "mirrored": ImageOps.mirror,
    "rotated": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.12),
    "darkened": lambda image: image.point(lambda value: max(value - 15, 0)),
}


def draw_square(left, level):
    image = Image.new("L", (32, 32))
    image.paste(level, (left, 8, left + 8, 16))
    return image


def list_originals(files):
    return find_duplicates(files).original_indexes.tolist()


def test_find_duplicates_accepts_no_images():
    assert list_originals([]) == []


@pytest.mark.parametrize("transform_name", TRANSFORMS)
def test_find_duplicates_matches_transformed_copy(transform_name, tmp_path):
    photos = [draw_photo(seed) for seed in range(4)]
    copies = save_images(tmp_path / "copies", list(map(TRANSFORMS[transform_name], photos)), "jpg", quality=70)

    assert list_originals(save_images(tmp_path, photos) + copies) == [NO_MATCH] * 4 + [0, 1, 2, 3]


@pytest.mark.parametrize(
    "images",
    [
        pytest.param([draw_part(defect_xy=xy) for xy in (None, (90, 60), (60, 90), (35, 80))], id="small defects"),
        pytest.param([draw_part(seed, noise_deviation=3) for seed in range(6)], id="sensor noise"),
        pytest.param(
            [
                Image.blend(draw_part(), draw_photo(seed, 128, 128).convert("L").convert("RGB"), 0.3)
                for seed in range(20)
            ],
            id="faint backgrounds",
        ),
        pytest.param([draw_square(left, level) for left in (8, 16) for level in (165, 171, 205)], id="plain shapes"),
        pytest.param([Image.new("RGB", (64, 64), (level, 90, 90)) for level in range(100, 106)], id="uniform"),
        pytest.param(
            [ImageOps.colorize(draw_part().convert("L"), "black", color) for color in ("#c07070", "#609878")],
            id="hue",
        ),
    ],
)
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_find_duplicates_separates_similar_images(images, suffix, tmp_path):
    files = save_images(tmp_path, images, suffix, quality=95)
    distinct_files = list({file.sha256: file for file in files}.values())

    assert set(list_originals(distinct_files)) == {NO_MATCH}


@pytest.mark.parametrize(
    "pattern", ["flat", "gradient", "vignette", "half", "square", "disk", "triangle", "square on gradient", "border"]
)
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_plain_images_with_independent_noise_are_neither_duplicates_nor_leaked(pattern, suffix, tmp_path):
    parameters = itertools.product((32, 200), (0.5, 2, 8), range(2))
    images = [draw_plain_image(pattern, side, seed, noise) for seed, (side, noise, _) in enumerate(parameters)]
    files = save_images(tmp_path, images, suffix, quality=85)

    assert set(list_originals(files)) == {NO_MATCH}
    assert set(find_overlap(files[::2], files[1::2]).original_indexes) == {NO_MATCH}


@pytest.mark.parametrize("pattern", ["gradient", "half", "square"])
def test_find_duplicates_matches_plain_image_whose_noise_is_copied(pattern, tmp_path):
    image, other_image = (draw_plain_image(pattern, 96, seed, 6) for seed in range(2))
    copies = save_images(tmp_path, [ImageOps.mirror(image)], "jpg", quality=90)

    assert list_originals(save_images(tmp_path, [image, other_image]) + copies) == [NO_MATCH, NO_MATCH, 0]


def test_find_duplicates_matches_identical_pixels_without_detail(tmp_path):
    images = [draw_plain_image("gradient", 64, 0, 0)]

    assert list_originals(save_images(tmp_path, images) + save_images(tmp_path, images, "bmp")) == [NO_MATCH, 0]


def test_find_duplicates_does_not_chain_gradual_change(tmp_path):
    start, end = draw_photo(0), draw_photo(1)
    frames = [Image.blend(start, end, step / 100) for step in range(101)]

    originals = list_originals(save_images(tmp_path, frames))

    distances = [index - original for index, original in enumerate(originals) if original != NO_MATCH]
    assert 0 < max(distances) < len(frames) / 3  # a chain would join all frames
    assert all(originals[original] == NO_MATCH for original in originals if original != NO_MATCH)


def test_find_duplicates_keeps_many_near_copies_in_one_group(tmp_path):
    photo = draw_photo(0)
    copies = [photo.resize((width, height)) for width in range(60, 80) for height in range(50, 60)]

    assert list_originals(save_images(tmp_path, copies)) == [NO_MATCH] + [0] * 199


def test_find_overlap_matches_only_across_sets_and_lists_unreadable_files(tmp_path):
    training_files = save_images(tmp_path / "train", [draw_photo(0), draw_photo(1), draw_photo(2)])
    training_files[0].path.write_bytes(b"corrupt")
    test_images = [draw_photo(3), draw_photo(3), draw_photo(2), ImageOps.mirror(draw_photo(1))]

    search = find_overlap([*save_images(tmp_path, test_images), ImageFile(tmp_path / "absent.png")], training_files)

    assert search.original_indexes.tolist() == [NO_MATCH, NO_MATCH, 2, 1, NO_MATCH]
    assert (search.unreadable_indexes, search.unreadable_reference_indexes) == ((4,), (0,))


def test_mark_duplicates_refers_to_first_sample_and_reuses_cache(tmp_path, monkeypatch):
    photo = draw_photo(0)
    files = save_images(tmp_path, [photo.resize((64, 48)), draw_photo(1), photo, photo])
    paths = [None, *(file.path for file in files), tmp_path / "absent.png", tmp_path / "absent.png"]
    samples = tuple(Sample(f"id{index}", str(index), path) for index, path in enumerate(paths))
    dataset = Dataset(Path("dataset"), "COCO", "none", (), (), samples)

    for _ in range(2):
        with contextlib.closing(ResultCache(tmp_path / "output")) as cache:
            marked_samples = mark_duplicates(dataset, cache).samples
        assert [sample.duplicate_of for sample in marked_samples] == [None, None, None, "id1", "id1", None, None]
        monkeypatch.setattr(fingerprints, "read_image", None)


def test_find_duplicates_is_independent_of_order(tmp_path):
    frames = [Image.blend(draw_photo(0), draw_photo(1), step / 60) for step in range(20)]
    files = save_images(tmp_path, frames)

    counts = {np.count_nonzero(find_duplicates(order).original_indexes >= 0) for order in (files, files[::-1])}

    assert len(counts) == 1
