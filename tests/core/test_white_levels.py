import pickle

import cv2
import numpy as np
import pytest

from auditor.core.image_file import ImageFile
from auditor.core.images import read_image
from auditor.core.pixel_formats import ScaledImagePath
from auditor.core.white_levels import assign_white_level_from_directory, assign_white_levels, summarize_conversions
from auditor.execution.serialization import compute_digest

COLOR = np.array([250, 120, 30])


def save_frames(directory, white_level, suffix="png", dtype=np.uint16, channel_count=1):
    """Save a bright frame, and one at a 25th of its brightness. Return their paths and 8-bit colors."""
    colors = [COLOR[:channel_count], COLOR[:channel_count] / 25]
    paths = [directory / f"{name}.{suffix}" for name in ("bright", "dark")]
    for path, color in zip(paths, colors, strict=True):
        cv2.imwrite(path, np.full((4, 6, channel_count), color[::-1] * white_level / 255).astype(dtype))
    return paths, colors


@pytest.mark.parametrize("bit_count", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(("suffix", "channel_count"), [("png", 1), ("png", 3), ("tiff", 1), ("tiff", 3), ("ppm", 3)])
def test_assign_white_levels_keeps_dark_frame_dark(tmp_path, bit_count, suffix, channel_count):
    paths, colors = save_frames(tmp_path, 2**bit_count - 1, suffix, channel_count=channel_count)

    scaled_paths = assign_white_levels(paths)

    for path, expected in zip(paths, colors, strict=True):
        assert np.abs(read_image(scaled_paths[path]) - expected).max() <= 1
    assert summarize_conversions(scaled_paths.values()).image_count_by_white_level == {2**bit_count - 1: 2}


@pytest.mark.parametrize(("scale", "expected_level"), [(1, 1), (1.1, 1), (255, 255), (4095, 4095)])
def test_assign_white_levels_scales_floats_together(tmp_path, scale, expected_level):
    paths, _ = save_frames(tmp_path, scale, "tiff", np.float32)

    assert {path.white_level for path in assign_white_levels(paths).values()} == {expected_level}


def test_assign_white_levels_ignores_8_bit_and_unreadable_images(tmp_path):
    paths, _ = save_frames(tmp_path, 255, dtype=np.uint8)

    assert assign_white_levels([*paths, tmp_path / "missing.png"]) == {}


def test_assign_white_level_from_directory_uses_other_images(tmp_path):
    (_, dark_path), _ = save_frames(tmp_path, 4095)

    assert (read_image(assign_white_level_from_directory(dark_path)) == 10).all()


def test_white_level_survives_pickling_and_changes_cache_key(tmp_path, monkeypatch):
    save_frames(tmp_path, 4095)
    monkeypatch.chdir(tmp_path)
    image = ImageFile(ScaledImagePath("dark.png", white_level=4095))

    copy = pickle.loads(pickle.dumps(image))

    assert np.array_equal(copy.read(), image.read())
    assert compute_digest(copy) == compute_digest(image) != compute_digest(ImageFile(tmp_path / "dark.png"))
