"""Synthetic images with the spectrum of a photo, and images of one part on an inspection line."""

import cv2
import numpy as np
from PIL import Image

from auditor.core.image_file import ImageFile


def draw_photo(seed, width=128, height=96):
    """Sum random fields of several scales."""
    rng = np.random.default_rng(seed)
    fields = (
        amplitude * cv2.resize(rng.normal(size=(side, side, 3)), (width, height), interpolation=cv2.INTER_CUBIC)
        for side, amplitude in ((4, 35), (9, 18), (24, 8))
    )
    return Image.fromarray((128 + sum(fields)).clip(0, 255).astype(np.uint8))


def draw_part(noise_seed=0, noise_deviation=0, defect_xy=None):
    """Draw a washer under a fixed camera. The defect is a spot of 3 by 3 pixels."""
    pixels = np.full((128, 128), 60.0)
    cv2.circle(pixels, (64, 64), 50, 180, -1)
    cv2.circle(pixels, (58, 60), 12, 40, -1)
    if defect_xy:
        pixels[defect_xy[1] : defect_xy[1] + 3, defect_xy[0] : defect_xy[0] + 3] -= 50
    pixels += np.random.default_rng(noise_seed).normal(0, noise_deviation, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert("RGB")


def save_images(directory, images, suffix="png", **encoder_options):
    """Return an `ImageFile` for each of `images`, named by its index."""
    directory.mkdir(parents=True, exist_ok=True)
    files = [ImageFile(directory / f"{index:03d}.{suffix}") for index in range(len(images))]
    for file, image in zip(files, images, strict=True):
        image.save(file.path, **encoder_options)
    return files


def draw_plain_image(pattern, side, seed, noise_deviation):
    """Draw a pattern without texture, with a brightness and a noise that depend on `seed`."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:side, :side] / side
    is_inside = np.maximum(abs(x - 0.5), abs(y - 0.5)) < 0.3
    weights = {
        "flat": 0 * x,
        "gradient": x,
        "vignette": np.hypot(x - 0.5, y - 0.5),
        "half": x < 0.5,
        "square": is_inside,
        "disk": np.hypot(x - 0.45, y - 0.5) < 0.3,
        "triangle": (y < 0.8) & (abs(x - 0.5) < 0.6 * (y - 0.2)),
        "square on gradient": 0.6 * is_inside + 0.4 * x,
        "border": ~is_inside,
    }[pattern]
    noise = rng.normal(0, noise_deviation, (side, side, 3))
    if pattern == "border":
        pixels = np.where(weights[..., None], 255, 128 + 3 * noise)
    else:
        pixels = noise + rng.uniform(30, 45) + 170 * weights[..., None]
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))
