"""Reads and aggregates the CSV files that the rating page saves, including those that a spreadsheet has rewritten."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from auditor.comparison.image_means import estimate_mean_over_images
from auditor.core.errors import DataError
from auditor.core.estimate import Estimate
from auditor.core.limited_read import read_text_file
from auditor.datasets.csv_table import DELIMITERS, MAX_TITLE_ROW_COUNT, read_rows
from auditor.stats.significance import has_min_discordant_count, is_significant, run_paired_t_test

_MAX_FILE_SIZE_MB = 8
_MAX_RATING = 2
_RATING_VALUES = range(-_MAX_RATING, _MAX_RATING + 1)
_REQUIRED_COLUMNS = ("rater", "pair", "rating")


class RatingKey(NamedTuple):
    rater: str
    pair_id: str


class RatedPair(NamedTuple):
    image_name: str
    left_model_id: str
    right_model_id: str


@dataclass(frozen=True)
class RatingSummary:
    """The ratings of two models' maps. A positive rating favors the second."""

    first_model_id: str
    second_model_id: str
    counts: dict[int, int]
    """By rating, from -2 to +2."""
    rater_count: int
    image_count: int
    mean: Estimate
    preferred_model_id: str | None
    """None if the mean is not significant."""
    required_image_count: int
    """With fewer images, no ratings could be significant."""


class _Header(NamedTuple):
    separator: str
    line_number: int
    column_names: list[str]


class _Row(NamedTuple):
    line_number: int
    key: RatingKey
    rating_text: str


def read_ratings(paths: Iterable[Path], pair_ids: Container[str]) -> dict[RatingKey, int]:
    """Read the files in `paths`. A positive rating favors the right panel, and a repeated rating counts once.

    Raises:
        DataError: If a row is invalid, rates a pair that is not in `pair_ids`, or contradicts an earlier row.
    """
    ratings: dict[RatingKey, int] = {}
    locations: dict[RatingKey, str] = {}
    for path in paths:
        for line_number, key, rating_text in _read_rating_rows(path):
            if not (key.rater and key.pair_id):
                cause = f"line {line_number} names no {'pair' if key.rater else 'rater'}"
                raise DataError(path, cause, "Correct or remove it.")
            if key.pair_id not in pair_ids:
                cause = f"line {line_number} rates {key.pair_id!r}, which is not a pair of this comparison"
                raise DataError(path, cause, "Use the compare.json that was written with the rating page.")
            rating = _parse_rating(rating_text, path, line_number)
            if ratings.setdefault(key, rating) != rating:
                cause = f"line {line_number} rates {key.pair_id} differently from {locations[key]}, by the same rater"
                raise DataError(path, cause, "Keep only that rater’s last file.")
            locations[key] = f"line {line_number} of {path.name}"
    return ratings


def summarize_ratings(ratings: Mapping[RatingKey, int], pairs: Mapping[str, RatedPair]) -> list[RatingSummary]:
    """Return one summary for each two models, in the order of their ids. `pairs` is keyed by pair id."""
    ratings_by_models = defaultdict[tuple[str, str], dict[RatingKey, int]](dict)
    for key, rating in ratings.items():
        _, left_id, right_id = pairs[key.pair_id]
        if left_id < right_id:
            ratings_by_models[left_id, right_id][key] = rating
        else:
            ratings_by_models[right_id, left_id][key] = -rating
    summaries = []
    for (first_id, second_id), model_ratings in sorted(ratings_by_models.items()):
        ratings_by_image = defaultdict[str, list[float]](list)
        for key, rating in model_ratings.items():
            ratings_by_image[pairs[key.pair_id].image_name].append(rating)
        mean = estimate_mean_over_images(list(ratings_by_image.values()), float(_MAX_RATING))
        preferred_id = None
        if _has_significant_mean(ratings_by_image.values(), test_count=len(ratings_by_models)):
            preferred_id = second_id if mean.value > 0 else first_id
        counts = Counter(model_ratings.values())
        summaries.append(
            RatingSummary(
                first_id,
                second_id,
                counts={rating: counts[rating] for rating in _RATING_VALUES},
                rater_count=len({key.rater for key in model_ratings}),
                image_count=len(ratings_by_image),
                mean=mean,
                preferred_model_id=preferred_id,
                required_image_count=count_required_images(len(ratings_by_models)),
            )
        )
    return summaries


def count_required_images(model_pair_count: int) -> int:
    """Return the fewest images on which unanimous ratings show a preference between two of the models."""
    return next(count for count in itertools.count(1) if has_min_discordant_count(count, model_pair_count))


def _has_significant_mean(ratings_by_image: Iterable[list[float]], test_count: int) -> bool:
    means = np.array([np.mean(ratings) for ratings in ratings_by_image])
    _, p_value = run_paired_t_test(means * np.sign(means.mean()))
    return is_significant(p_value, test_count)


def _read_rating_rows(path: Path) -> Iterator[_Row]:
    """Omit repeated headers, and rows without a rating, which the rater skipped."""
    header = _find_header(path)
    for line_number, cells in read_rows(path, header.separator):
        values = [cell.casefold() for cell in cells]
        if line_number <= header.line_number or values == header.column_names:
            continue
        if len(values) > len(header.column_names):
            cause = f"line {line_number} has {len(values)} values, expected at most {len(header.column_names)}"
            raise DataError(path, cause, "Correct it.")
        row = dict(itertools.zip_longest(header.column_names, values, fillvalue=""))
        if row["rating"]:
            yield _Row(line_number, RatingKey(row["rater"], row["pair"]), row["rating"])


def _find_header(path: Path) -> _Header:
    read_text_file(path, _MAX_FILE_SIZE_MB)  # raises for a missing or oversized file, which the loop would suppress
    for separator in DELIMITERS:
        with contextlib.suppress(DataError):  # quoting is valid only under the correct separator
            for line_number, cells in itertools.islice(read_rows(path, separator), MAX_TITLE_ROW_COUNT):
                column_names = [cell.casefold() for cell in cells]
                if all(column_names.count(name) == 1 for name in _REQUIRED_COLUMNS):
                    return _Header(separator, line_number, column_names)
    cause = "it has no header that names each of the columns rater, pair and rating once"
    raise DataError(path, cause, "Pass a file that the rating page saved.")


def _parse_rating(text: str, path: Path, line_number: int) -> int:
    with contextlib.suppress(ValueError):
        if (value := float(text.replace("−", "-").replace(",", "."))) in _RATING_VALUES:
            return int(value)
    raise DataError(path, f"line {line_number} has the rating {text!r}", "A rating is an integer from -2 to +2.")
