"""Where a cue was found in an image, and the edits that remove it."""

import functools
from dataclasses import dataclass

import cv2
import numpy as np

from auditor.core.arrays import Bools, Pixels
from auditor.core.raster import resize_image
from auditor.interventions.subject_probe import Region, SubjectProbe, copy_regions

_FILL_SIDE = 64
_FILL_KERNEL_SIZE = 9
_INPAINTING_RADIUS = 3


@dataclass(frozen=True, eq=False)
class CueSite:
    """A region whose erasure lowers the score, in a base image that has no second copy of the cue."""

    region: Region
    is_on_subject: bool
    """Whether erasing `region` may change the subject's boxes."""
    erased_regions: tuple[Region, ...]
    """Those that the base image lacks. Empty if erasing `region` alone suffices."""
    spared_regions: tuple[Region, ...]
    """The exceptions to `erased_regions`."""
    with_cue: float
    """The log-odds in the base image."""
    without_cue: float
    patch: Pixels
    """The original pixels of `region`, with a margin."""
    control_patches: tuple[Pixels, ...]
    """Patches of the same size, from elsewhere on the subject or, for a cue off it, elsewhere in the image."""
    surroundings: Pixels
    """The original pixels of a wide area around `region`, from which a watermark can be copied whole."""
    surroundings_xyxy: tuple[float, ...]
    """In fractions of the image."""
    center_xy: tuple[float, float]
    """The center of `region`, in fractions of the image."""
    is_on_object: bool
    """Whether the center of `region` lies in the subject's segmentation or inscribed ellipse, or there is no box."""
    host_classes: tuple[int, ...]
    """The classes of the other objects whose boxes cover much of `region`."""
    scale: float
    """`AnnotatedImage.scale`."""
    is_outlined: bool = False
    """Whether `region` is that of a whole mark, and not the least that has its effect. `patch` then has no margin."""
    mask: Bools | None = None
    """The mark's pixels within an outlined `region`. None if it fills `region`."""

    @property
    def effect(self) -> float:
        return self.with_cue - self.without_cue


class CueCanvas(SubjectProbe):
    """Erases regions with the image's own local median, which removes a small cue and keeps colors and gist."""

    @functools.cached_property
    def fill(self) -> Pixels:
        height, width = self.image.size
        small_size = (max(round(width * _FILL_SIDE / self.side), 1), max(round(height * _FILL_SIDE / self.side), 1))
        radius = _FILL_KERNEL_SIZE // 2
        padded = np.pad(resize_image(self.pixels, small_size), ((radius,), (radius,), (0,)), "symmetric")
        return resize_image(cv2.medianBlur(padded, _FILL_KERNEL_SIZE)[radius:-radius, radius:-radius], (width, height))

    @functools.cached_property
    def background_fill(self) -> Pixels:
        return self.restore_subject(self.fill)

    def build_base(self, erased_regions: tuple[Region, ...], spared_regions: tuple[Region, ...]) -> Pixels:
        return copy_regions(copy_regions(self.pixels, self.fill, erased_regions), self.pixels, spared_regions)

    def erase_cue(self, base: Pixels, region: Region, *, is_on_subject: bool, mask: Bools | None = None) -> Pixels:
        """With a `mask` of the pixels of `region`, only those are erased, by inpainting."""
        if mask is None:
            return copy_regions(base, self.fill if is_on_subject else self.background_fill, [region])
        left, top, right, bottom = region
        edited = base.copy()
        edited[top:bottom, left:right] = cv2.inpaint(
            crop_region(base, region), mask.view(np.uint8), _INPAINTING_RADIUS, cv2.INPAINT_TELEA
        )
        return edited

    def erase_site(self, site: CueSite) -> Pixels:
        """Return the image without the cue of `site` and its other copies."""
        base = self.build_base(site.erased_regions, site.spared_regions)
        return self.erase_cue(base, site.region, is_on_subject=site.is_on_subject, mask=site.mask)


def crop_region(pixels: Pixels, region: Region) -> Pixels:
    left, top, right, bottom = region
    return pixels[top:bottom, left:right].copy()
