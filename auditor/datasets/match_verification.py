"""Rejects a file that a search matched to an image name, if there is evidence that it is a different image."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from auditor.datasets.parsing import has_image_suffix, normalize_text
from auditor.datasets.splits import is_strict_split_name, parse_split


class ImageMatch(NamedTuple):
    components: Sequence[str]
    """Of the name in the annotations."""
    path: Path


def find_doubtful_paths(
    matches: Sequence[ImageMatch], settled_matches: Sequence[ImageMatch], candidate_paths: Sequence[Path], root: Path
) -> set[Path]:
    """Return the paths among `matches` that are probably namesakes of missing images.

    Args:
        matches: The results of a search by name.
        settled_matches: The images of the same annotations that were found earlier.
        candidate_paths: Every image that was searched.
        root: The directory that was searched.
    """
    all_matches = [*matches, *settled_matches]
    return _find_misplaced_paths(matches, all_matches, candidate_paths, root) | _find_derived_paths(
        matches, all_matches, candidate_paths
    )


def _find_misplaced_paths(
    matches: Sequence[ImageMatch], all_matches: Sequence[ImageMatch], candidate_paths: Sequence[Path], root: Path
) -> set[Path]:
    """`dog/1.jpg` is not `cat/1.jpg` if a directory `cat` exists, or if other names use the directory `dog`."""
    directories = {path.parent for path in (*candidate_paths, *(match.path for match in all_matches))}
    existing_names = {normalize_text(directory.name) for directory in directories}
    declared_names = {normalize_text(match.components[-2]) for match in all_matches if len(match.components) > 1}

    def is_contradicted(declared_directories: tuple[str, ...], directory: Path) -> bool:
        actual_directories = (root.name, *directory.parts[len(root.parts) :])
        # Compare the innermost directories that differ.
        for declared, actual in zip(reversed(declared_directories), reversed(actual_directories), strict=False):
            declared_name, actual_name = normalize_text(declared), normalize_text(actual)
            if declared_name == actual_name:
                continue
            if is_strict_split_name(declared) and is_strict_split_name(actual):
                return parse_split(declared) != parse_split(actual)
            if declared_name in map(normalize_text, actual_directories):
                return False
            is_used_by_others = actual_name in declared_names.difference(map(normalize_text, declared_directories))
            return declared_name in existing_names or is_used_by_others
        return False

    keys = [(tuple(match.components[:-1]), match.path.parent) for match in matches]
    contradicted_keys = {key for key in set(keys) if is_contradicted(*key)}
    return {match.path for match, key in zip(matches, keys, strict=True) if key in contradicted_keys}


def _find_derived_paths(
    matches: Sequence[ImageMatch], all_matches: Sequence[ImageMatch], candidate_paths: Sequence[Path]
) -> set[Path]:
    """`masks/b.png` is not `b.jpg` if `masks/a.png` is a spare namesake of `a.jpg`, which was found elsewhere."""
    matched_paths = {match.path for match in all_matches}
    matched_stems = {path.stem for path in matched_paths}
    match_counts = Counter(map(_get_series, matched_paths))
    spare_counts = Counter(
        _get_series(path) for path in candidate_paths if path.stem in matched_stems and path not in matched_paths
    )

    def is_derived(match: ImageMatch) -> bool:
        series = _get_series(match.path)
        file_name = match.components[-1].lower()
        if has_image_suffix(file_name) and not file_name.endswith(match.path.suffix.lower()):
            return series in spare_counts
        is_in_declared_directory = match.components[-2:-1] == [match.path.parent.name]
        return not is_in_declared_directory and spare_counts[series] > match_counts[series]

    return {match.path for match in matches if is_derived(match)} if spare_counts else set()


def _get_series(path: Path) -> tuple[Path, str]:
    """Masks, thumbnails and backups each have a directory or an extension of their own."""
    return path.parent, path.suffix.lower()
