"""The crop modes differ in how they round."""

import pytest

from auditor.adapters.recipe import PreprocessingConfig
from auditor.adapters.resizing import compute_resize_transform


@pytest.mark.parametrize(("resize", "expected_length"), [("crop", 298), ("rounded-crop", 299)])
def test_crop_mode_determines_rounding_of_long_side(resize, expected_length):
    """512 * 224 / 384 is 298.67, and either length leaves 37 whole pixels before the crop."""
    config = PreprocessingConfig(resize=resize, crop_share=1)

    portrait = compute_resize_transform((512, 384), config, (224, 224))
    landscape = compute_resize_transform((384, 512), config, (224, 224))

    assert (portrait.resized_size, portrait.top, portrait.left) == ((expected_length, 224), -37, 0)
    assert (landscape.resized_size, landscape.top, landscape.left) == ((224, expected_length), 0, -37)
