import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, TiffImagePlugin

from auditor.core.errors import DataError
from auditor.core.images import MAX_PIXEL_COUNT, read_image, read_image_header

pillow_heif.register_heif_opener()

TRANSFORM_BY_ORIENTATION = {
    1: lambda image: image,
    2: np.fliplr,
    3: lambda image: np.rot90(image, 2),
    4: np.flipud,
    5: lambda image: image.swapaxes(0, 1),
    6: lambda image: np.rot90(image, -1),
    7: lambda image: np.rot90(image, 2).swapaxes(0, 1),
    8: np.rot90,
}


def build_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif", "heic"])
@pytest.mark.parametrize("orientation", TRANSFORM_BY_ORIENTATION)
def test_image_and_header_apply_exif_orientation(tmp_path, suffix, orientation):
    stored_image = np.zeros((40, 100, 3), np.uint8)
    stored_image[8:16, 8:32] = 255
    path = tmp_path / f"image.{suffix}"
    Image.fromarray(stored_image).save(path, exif=build_exif(orientation).tobytes(), lossless=True)
    expected = TRANSFORM_BY_ORIENTATION[orientation](stored_image)

    image = read_image(path)
    header = read_image_header(path)

    assert np.array_equal(image > 127, expected > 127)
    assert header.height == expected.shape[0]
    assert header.width == expected.shape[1]


@pytest.mark.parametrize(
    ("mode", "color", "suffix", "expected"),
    [
        ("RGB", (10, 20, 30), "bmp", (10, 20, 30)),
        ("RGB", (10, 20, 30), "webp", (10, 20, 30)),
        ("RGB", (10, 20, 30), "tiff", (10, 20, 30)),
        ("1", 1, "png", (255, 255, 255)),
        ("L", 90, "jpg", (90, 90, 90)),
        ("P", (200, 100, 0), "png", (200, 100, 0)),
        ("P", (200, 100, 0), "gif", (200, 100, 0)),
        ("RGBA", (200, 100, 0, 255), "png", (200, 100, 0)),
        ("RGBA", (0, 0, 0, 0), "png", (255, 255, 255)),
        ("LA", (0, 51), "png", (204, 204, 204)),
        ("CMYK", (255, 0, 0, 0), "jpg", (0, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "tiff", (255, 0, 0)),
        ("I;16", 100 * 257, "png", (100, 100, 100)),
        ("I;16", 100 * 257, "tiff", (100, 100, 100)),
        ("F", 0.2, "tiff", (51, 51, 51)),
    ],
)
def test_read_image_converts_every_mode_to_rgb(tmp_path, mode, color, suffix, expected):
    path = tmp_path / f"image.{suffix}"
    Image.new(mode, (6, 4), color).save(path, lossless=True)

    image = read_image(path)

    assert image.shape == (4, 6, 3)
    assert image.dtype == np.uint8
    assert np.abs(image.astype(int) - expected).max() <= 1


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
def test_read_image_drops_fourth_channel_as_pillow_does(tmp_path, suffix):
    path = tmp_path / f"image.{suffix}"
    bands = np.random.default_rng(0).integers(256, size=(20, 30, 4), dtype=np.uint8)
    Image.fromarray(bands).save(path, lossless=True, exact=True)

    assert np.array_equal(read_image(path), bands[..., :3])


def test_read_image_keeps_uniform_frame_with_data_channel(tmp_path):
    Image.new("RGBA", (4, 4), (40, 40, 40, 20)).save(tmp_path / "image.png")

    assert (read_image(tmp_path / "image.png") == 40).all()


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("orientation", [3, 6])
def test_read_image_orients_16_bit_color(tmp_path, suffix, orientation):
    path = tmp_path / f"image.{suffix}"
    stored_image = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint16)
    if suffix == "png":
        exif = np.frombuffer(build_exif(orientation).tobytes()[6:], np.uint8)
        cv2.imwriteWithMetadata(path, stored_image[..., ::-1] * 257, [cv2.IMAGE_METADATA_EXIF], [exif])
    else:
        path.write_bytes(encode_16_bit_tiff(stored_image * 257, orientation))

    assert np.array_equal(read_image(path), TRANSFORM_BY_ORIENTATION[orientation](stored_image))


def encode_16_bit_tiff(pixels, orientation):
    height, width, _ = pixels.shape
    directory = TiffImagePlugin.ImageFileDirectory_v2()
    tags = {256: width, 257: height, 258: (16, 16, 16), 262: 2, 273: 0, 274: orientation, 277: 3, 279: pixels.nbytes}
    directory.update(tags)
    return b"II*\0\x08\0\0\0" + directory.tobytes(8) + pixels.astype("<u2").tobytes()


def test_read_image_rejects_truncated_heic(tmp_path):
    path = tmp_path / "image.heic"
    Image.effect_noise((64, 64), 60).save(path)
    path.write_bytes(path.read_bytes()[:-500])

    with pytest.raises(DataError):
        read_image(path)


def test_read_image_composites_transparent_palette_entry_on_white(tmp_path):
    path = tmp_path / "image.png"
    Image.new("P", (2, 2), (9, 9, 9)).save(path, transparency=0)

    assert (read_image(path) == 255).all()


def test_read_image_rejects_truncated_file(tmp_path):
    path = tmp_path / "image.jpg"
    Image.effect_noise((200, 200), 60).save(path)
    path.write_bytes(path.read_bytes()[:3000])

    with pytest.raises(DataError) as error_info:
        read_image(path)

    assert str(error_info.value.__cause__) in error_info.value.cause


@pytest.mark.parametrize("content", [b"", b"<html>", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"])
def test_read_image_rejects_unsupported_format(tmp_path, content):
    path = tmp_path / "image.jpg"
    path.write_bytes(content)

    with pytest.raises(DataError) as error_info:
        read_image(path)

    assert isinstance(error_info.value.__context__, Image.UnidentifiedImageError)


def test_read_image_header_rejects_oversized_image(tmp_path):
    path = tmp_path / "image.pgm"
    path.write_bytes(b"P5 20000 %d 255\n" % (MAX_PIXEL_COUNT // 1000))

    with pytest.raises(DataError) as error_info:
        read_image_header(path)

    assert str(MAX_PIXEL_COUNT // 10**6) in error_info.value.cause


@pytest.mark.parametrize("orientation", [1, 6])
def test_read_image_downscales_jpeg_to_min_long_side(tmp_path, orientation):
    path = tmp_path / "image.jpg"
    colors = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
    Image.fromarray(colors).resize((1600, 1200)).save(path, exif=build_exif(orientation), quality=95)

    full_image = read_image(path)
    downscaled_image = read_image(path, min_long_side=300)

    assert np.array_equal(full_image, TRANSFORM_BY_ORIENTATION[orientation](np.array(Image.open(path))))
    assert max(downscaled_image.shape) == 400
    assert np.abs(np.array(Image.fromarray(full_image).reduce(4), int) - downscaled_image).mean() < 2


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0, "keep_rgb": True}])
@pytest.mark.parametrize("min_long_side", [None, 20])
def test_read_image_decodes_jpeg_exactly_as_pillow_does(tmp_path, options, min_long_side):
    path = tmp_path / "noise.jpg"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (37, 53, 3), np.uint8)).save(path, **options)
    with Image.open(path) as image:
        image.draft(None, (min_long_side or image.width, 1))
        expected = np.asarray(image)

    assert np.array_equal(read_image(path, min_long_side), expected)
