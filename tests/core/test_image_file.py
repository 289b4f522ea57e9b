import numpy as np
import pytest
from support.toy_models import save_image

from auditor.core.image_file import ImageFile


@pytest.mark.parametrize("read", [ImageFile.read_downscaled, ImageFile.read_draft])
def test_cached_read_is_unaffected_by_edits_and_follows_changed_file(read, tmp_path):
    path = tmp_path / "image.png"
    save_image(path, np.full((20, 30, 3), 10))
    read(ImageFile(path))[:] = 0
    np.testing.assert_array_equal(read(ImageFile(path)), np.full((20, 30, 3), 10))

    save_image(path, np.full((20, 30, 3), 200))

    np.testing.assert_array_equal(read(ImageFile(path)), np.full((20, 30, 3), 200))


def test_read_draft_keeps_detail_that_read_downscaled_drops(tmp_path):
    save_image(tmp_path / "image.png", np.zeros((100, 1000, 3)))
    image = ImageFile(tmp_path / "image.png")

    assert (image.read_downscaled().shape, image.read_draft().shape) == ((64, 640, 3), (100, 1000, 3))
