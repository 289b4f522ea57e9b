"""The result of `tally`, and its text."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from auditor.comparison.ratings import RatingSummary
from auditor.core.estimate import Estimate
from auditor.core.text import format_count
from auditor.reports.renderers.formatting import format_interval, format_number


@dataclass(frozen=True)
class Tally:
    """The ratings of two models' saliency maps. A positive rating favors the second."""

    first: str
    second: str
    counts: dict[int, int]
    """By rating, from -2 to +2."""
    raters: int
    """Rater count."""
    images: int
    """Image count."""
    mean: Estimate
    """Each image has equal weight. The interval generalizes over images, and not over raters."""
    preferred: str | None
    """The name of the favored model. None if the mean is not significant."""
    required_images: int = 0
    """With fewer images, no ratings could show a preference."""

    @classmethod
    def from_summary(cls, summary: RatingSummary, model_names: Mapping[str, str]) -> Self:
        """Replace the model ids of `summary` by their entries in `model_names`."""
        first_name = model_names.get(summary.first_model_id, summary.first_model_id)
        second_name = model_names.get(summary.second_model_id, summary.second_model_id)
        preferred_name = None
        if summary.preferred_model_id is not None:
            preferred_name = first_name if summary.preferred_model_id == summary.first_model_id else second_name
        return cls(
            first_name,
            second_name,
            summary.counts,
            summary.rater_count,
            summary.image_count,
            summary.mean,
            preferred_name,
            summary.required_image_count,
        )

    def __str__(self) -> str:
        rating_count = sum(self.counts.values())
        labels = (
            f"{self.first}, much more",
            f"{self.first}, a little more",
            "The same",
            f"{self.second}, a little more",
            f"{self.second}, much more",
        )
        label_width = max(map(len, labels))
        first_fraction = sum(count for rating, count in self.counts.items() if rating < 0) / rating_count
        second_fraction = sum(count for rating, count in self.counts.items() if rating > 0) / rating_count
        interval = format_interval(self.mean, "change")
        lines = [
            f"{format_count(rating_count, 'rating')} by {format_count(self.raters, 'rater')}, "
            f"on {format_count(self.images, 'image')}",
            *(
                f"  {label:<{label_width}} {count:>6,} {count / rating_count:>7.1%}"
                for label, count in zip(labels, self.counts.values(), strict=True)
            ),
            f"{first_fraction:.1%} favour {self.first}, and {second_fraction:.1%} {self.second}.",
            f"The mean rating is {format_number(self.mean.value, 'change')}" + (f" ({interval})." if interval else "."),
            f"These raters trust {self.preferred} more." if self.preferred else "That shows no clear preference.",
        ]
        if self.images < self.required_images:
            lines[-1] = f"That cannot show a preference, which needs ratings of {self.required_images} images or more."
        return "\n".join(lines)
