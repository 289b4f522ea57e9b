"""Resolves the image names in annotation files to paths."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from auditor.core.errors import format_parameter
from auditor.datasets.accounting import ExclusionReason
from auditor.datasets.directories import (
    IMAGE_DIRECTORY_NAMES,
    LABEL_DIRECTORY_NAMES,
    find_common_directory,
    find_parallel_directories,
    find_subdirectories,
    list_files,
    list_files_recursively,
    list_subdirectories,
    normalize_path,
)
from auditor.datasets.match_verification import ImageMatch, find_doubtful_paths
from auditor.datasets.parsing import has_image_suffix, normalize_text
from auditor.datasets.raw import Exclusion, RawSample
from auditor.datasets.splits import detect_path_split, parse_split

IMAGE_DIRECTORY_FIX = f"Specify the directory of the annotated images with {format_parameter('images')}."
MAX_COMPARED_COMPONENT_COUNT = 16
"""Only this many trailing components of a path take part in a search."""

_MAX_MATCH_COUNT = 64
_MAX_SEARCHED_ANCESTOR_COUNT = 3
_URL_PATTERN = re.compile(
    r"(?:https?://[^/]*|(?=/(?:data/(?:upload|local-files)|storage-data)\b))([^?]*)\??(.*)", re.DOTALL
)
"""The path and the query of a web address, or of one relative to a Label Studio server."""
_UPLOAD_PREFIX_PATTERN = re.compile(r"([0-9a-f]{8})(?:-|__)(.+)")
"""Label Studio puts a hash before the name of each file that it uploads or exports."""


def split_path_components(name: str) -> list[str]:
    """Split a POSIX path, a Windows path or the file path in a URL, and drop empty and `.` components."""
    name = name.strip()
    if url_match := _URL_PATTERN.fullmatch(name):
        query = parse_qs(url_match[2])
        name = (query.get("d") or query.get("filepath") or [unquote(url_match[1])])[-1]
    return [component for component in name.replace("\\", "/").split("/") if component not in ("", ".")]


def format_image_name(name: str) -> str:
    """Return a name to display: all of a path within the dataset, and only the last component of any other."""
    components = split_path_components(name)
    is_external = ".." in components or re.match(r"\s*([/\\~]|\w+:[/\\])", name)
    return "/".join(components[-1:] if is_external else components)


def get_relative_stem(path: Path, directory: Path) -> str:
    """Return `a/b` for the path `directory/a/b.txt`."""
    return "/".join([*path.parts[len(directory.parts) : -1], path.stem])


class NameMatch(NamedTuple):
    indexes: list[int]
    """The best matches, which are equally similar."""
    similarity: tuple[int, int]
    """A sort key: the number of matching trailing components, then the number of exactness criteria met."""


class FileNameIndex:
    """Matches file names that differ in leading directories, path separators, case or image extension."""

    def __init__(self, names: Iterable[str]) -> None:
        self._components = [split_path_components(name) for name in names]
        self._indexes_by_key: dict[str, list[int]] = {}
        for index, components in enumerate(self._components):
            for key in _build_lookup_keys(components):
                self._indexes_by_key.setdefault(key, []).append(index)

    def find_best_matches(self, name: str) -> NameMatch:
        """Return the indexed names that are most similar to `name`, if any."""
        components = split_path_components(name)
        for key in _build_lookup_keys(components):
            if indexes := self._indexes_by_key.get(key):
                component_count = key.count("/") + 1
                if len(indexes) > _MAX_MATCH_COUNT:
                    return NameMatch(indexes[:_MAX_MATCH_COUNT], (component_count, 0))
                scores = [_score_exactness(components, self._components[index]) for index in indexes]
                best_score = max(scores)
                best_indexes = [index for index, score in zip(indexes, scores, strict=True) if score == best_score]
                return NameMatch(best_indexes, (component_count, best_score))
        return NameMatch([], (0, 0))

    def match_names(self, names: Sequence[str]) -> list[int | None]:
        """Return the index of each name's unique match, or None.

        If distinct names have the same match, only a name that is strictly the most similar retains it.
        """
        matches = [self.find_best_matches(name) for name in names]
        names_by_match: dict[int, dict[tuple[int, int], set[str]]] = {}
        for name, (indexes, similarity) in zip(names, matches, strict=True):
            if len(indexes) == 1:
                names_by_match.setdefault(indexes[0], {}).setdefault(similarity, set()).add(name)
        best_names = {index: by_similarity[max(by_similarity)] for index, by_similarity in names_by_match.items()}
        return [
            indexes[0] if len(indexes) == 1 and best_names[indexes[0]] == {name} else None
            for name, (indexes, _) in zip(names, matches, strict=True)
        ]


def resolve_image_paths(
    samples: Sequence[RawSample], annotation_directory: Path, image_directory: Path | None, split: str | None
) -> None:
    """Set `path`, or else `is_name_ambiguous` where it applies, on each sample that has no path.

    Args:
        samples: Modified in place.
        annotation_directory: The base of relative names, and of the search through conventional directories.
        image_directory: If set, it is the only directory searched.
        split: The split of the annotations, if it is known.
    """
    if image_directory is None and _resolve_literal_paths(samples, annotation_directory):
        return
    directories = [image_directory] if image_directory else _iterate_default_directories(annotation_directory, split)
    for directory in directories:
        if all(sample.path for sample in samples):
            return
        paths = _list_split_images(directory, split, samples)
        names = [sample.name for sample in samples]
        # A file of the same name in a second directory would be a different image.
        if _assign_paths(samples, names, paths, directory):
            return
        if (original_names := _strip_upload_prefixes(names)) and _assign_paths(
            samples, original_names, paths, directory
        ):
            return


def resolve_literal_path(name: str, annotation_directory: Path) -> Path | None:
    """Return the file that `name` denotes as a path from `annotation_directory` or its parent."""
    posix_name = name.strip().replace("\\", "/")
    base_directories = [annotation_directory]
    if "/" in posix_name:
        base_directories.append(annotation_directory.parent)
    try:
        paths = (directory / posix_name for directory in base_directories)
        return next((_remove_parent_components(path) for path in paths if path.is_file()), None)
    except OSError:
        return None


def resolve_sidecar_images(
    samples: Sequence[RawSample],
    declared_names: Sequence[str],
    annotation_directory: Path,
    image_directory: Path | None,
    split: str | None,
) -> None:
    """Apply `resolve_image_paths` to samples that are named after their own annotation files.

    Files are often renamed after annotation, so that name has priority over the one that the file declares, which is at
    the same index of `declared_names`.
    """
    resolve_image_paths(samples, annotation_directory, image_directory, split)
    pairs = list(zip(samples, declared_names, strict=True))
    # If the images are named after the annotation files, a missing one is not the file that an outdated name denotes.
    if any(sample.path and name and sample.path.stem != Path(format_image_name(name)).stem for sample, name in pairs):
        return
    name_counts = Counter(declared_names)
    renamed_pairs = [
        (sample, name) for sample, name in pairs if sample.path is None and name and name_counts[name] == 1
    ]
    for sample, name in renamed_pairs:
        sample.name = name
    if renamed_pairs:
        resolve_image_paths(samples, annotation_directory, image_directory, split)


def list_unlabeled_images(samples: Sequence[RawSample], split: str | None, detail: str) -> list[RawSample]:
    """Return an excluded sample for each image that is beside those of `samples`, and is not one of them.

    A directory that does not belong to `split` alone is skipped, as are namesakes such as masks.

    Args:
        samples: After `resolve_image_paths`.
        split: The split of `samples`, if it is known.
        detail: As in `Exclusion.detail`.
    """
    listed_stems = {(sample.path.parent, sample.path.stem) for sample in samples if sample.path}
    # Such a file may be the image of a name that was ambiguous, which is already counted.
    unresolved_keys = {
        key for sample in samples if not sample.path for key in _build_lookup_keys(split_path_components(sample.name))
    }
    return [
        RawSample(path.name, path=path, exclusion=Exclusion(ExclusionReason.UNLABELED_IMAGE, detail))
        for directory in sorted({sample.path.parent for sample in samples if sample.path})
        if split is None or split in map(parse_split, directory.parts[-2:])
        for path in list_files(directory)
        if has_image_suffix(path.name)
        and (directory, path.stem) not in listed_stems
        and normalize_text(path.stem) not in unresolved_keys
    ]


def _resolve_literal_paths(samples: Sequence[RawSample], annotation_directory: Path) -> bool:
    """Resolve the names that are valid paths. If most are, search only beside those for the rest, and return True."""
    for sample in samples:
        if sample.path is None and has_image_suffix(sample.name):
            sample.path = resolve_literal_path(sample.name, annotation_directory)
    resolved_paths = [sample.path for sample in samples if sample.path]
    if len(resolved_paths) == len(samples):
        return True
    if 2 * len(resolved_paths) < len(samples):
        return False
    parents = {path.parent for path in resolved_paths}
    # The name of a directory may differ in case, too.
    declared_names = {normalize_text(part) for sample in samples for part in split_path_components(sample.name)[-2:-1]}
    parents.update(
        sibling
        for grandparent in {parent.parent for parent in parents - {annotation_directory}} | {annotation_directory}
        for sibling in list_subdirectories(grandparent)
        if normalize_text(sibling.name) in declared_names
    )
    paths = [path for parent in sorted(parents) for path in list_files(parent) if has_image_suffix(path.name)]
    _assign_paths(samples, [sample.name for sample in samples], paths, find_common_directory([*resolved_paths, *paths]))
    return True


def _assign_paths(samples: Sequence[RawSample], names: Sequence[str], paths: list[Path], root: Path) -> bool:
    """Match the samples that have no path to `paths`, which are under `root`. Return whether any has a namesake."""
    named_samples = list(zip(samples, names, strict=True))
    settled_matches = [
        ImageMatch(split_path_components(name), sample.path) for sample, name in named_samples if sample.path
    ]
    unresolved_samples = [(sample, name) for sample, name in named_samples if sample.path is None]
    settled_paths = {match.path for match in settled_matches}
    free_paths = [path for path in paths if path not in settled_paths]
    name_index = FileNameIndex("/".join(path.parts[len(root.parts) :]) for path in free_paths)
    path_indexes = name_index.match_names([name for _, name in unresolved_samples])
    matches = []
    for (sample, name), path_index in zip(unresolved_samples, path_indexes, strict=True):
        if path_index is not None:
            sample.path = free_paths[path_index]
            matches.append(ImageMatch(split_path_components(name), sample.path))
        elif name_index.find_best_matches(name).indexes:
            sample.is_name_ambiguous = True
    doubtful_paths = find_doubtful_paths(matches, settled_matches, paths, root)
    for sample, _ in unresolved_samples:
        if sample.path in doubtful_paths:
            sample.path = None
    return len(matches) > len(doubtful_paths)


def _strip_upload_prefixes(names: Sequence[str]) -> list[str] | None:
    """Return the original file names if each of `names` has a distinct hash prefix, and not a date or a counter."""
    matches = [_UPLOAD_PREFIX_PATTERN.fullmatch("".join(split_path_components(name)[-1:])) for name in names]
    prefixes = {match[1] for match in matches if match}
    if len(prefixes) < len(set(names)) or all(prefix.isdecimal() for prefix in prefixes):
        return None
    return [match[2] for match in matches if match]


def _remove_parent_components(path: Path) -> Path:
    """Give one file one path. After a symlinked directory, `..` leads elsewhere than its text suggests."""
    if ".." not in path.parts:
        return path
    normalized_path = normalize_path(path)
    return normalized_path if normalized_path.resolve() == path.resolve() else path.resolve()


def _iterate_default_directories(annotation_directory: Path, split: str | None) -> Iterator[Path]:
    adjacent_directories = [
        *find_parallel_directories(annotation_directory, LABEL_DIRECTORY_NAMES, IMAGE_DIRECTORY_NAMES),
        *find_subdirectories(annotation_directory, IMAGE_DIRECTORY_NAMES),
    ]
    yield from adjacent_directories
    yield annotation_directory
    if annotation_directory.name.lower() in LABEL_DIRECTORY_NAMES:
        if split:
            siblings = list_subdirectories(annotation_directory.parent)
            yield from (sibling for sibling in siblings if parse_split(sibling.name) == split)
        yield from find_subdirectories(annotation_directory.parent, {"data"})
    # Beyond the nearest image directory are those of other datasets.
    for ancestor in () if adjacent_directories else annotation_directory.parents[:_MAX_SEARCHED_ANCESTOR_COUNT]:
        if directories := find_subdirectories(ancestor, IMAGE_DIRECTORY_NAMES):
            yield from directories
            return


def _list_split_images(directory: Path, split: str | None, samples: Sequence[RawSample]) -> list[Path]:
    """If `split` has its own subdirectory, exclude those of other splits, unless the names in `samples` use them."""
    paths = [path for path in list_files_recursively(directory) if has_image_suffix(path.name)]
    parents = {path.parent for path in paths}
    splits_by_parent = {parent: detect_path_split(parent.relative_to(directory)) for parent in parents}
    if split is None or split not in splits_by_parent.values():
        return paths
    declared_parents = {"/".join(split_path_components(sample.name)[:-1]) for sample in samples}
    allowed_splits = {None, split} | {detect_path_split(PurePosixPath(parent)) for parent in declared_parents}
    return [path for path in paths if splits_by_parent[path.parent] in allowed_splits]


def _build_lookup_keys(components: list[str]) -> list[str]:
    """Return each normalized trailing subpath, longest first: `a/B.jpg` gives `a/b` and `b`."""
    if components and has_image_suffix(components[-1]):
        components = [*components[:-1], components[-1].rpartition(".")[0]]
    first_index = max(0, len(components) - MAX_COMPARED_COMPONENT_COUNT)
    return [normalize_text("/".join(components[index:])) for index in range(first_index, len(components))]


def _score_exactness(first_components: list[str], second_components: list[str]) -> int:
    if first_components == second_components:
        return 3
    if first_components[-1] == second_components[-1]:
        return 2
    return 1 if first_components[-1].casefold() == second_components[-1].casefold() else 0
