"""Detects splits from names, and selects the split to audit.

A standard split is "val", "test", "eval" or "train". The data may call it otherwise, as in `valid` or `val2017`.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePath
from typing import NamedTuple

from auditor.core.errors import DataError, ParameterError, format_parameter
from auditor.datasets.directories import IMAGE_DIRECTORY_NAMES, LABEL_DIRECTORY_NAMES

TRAINING_SPLIT = "train"

_SPLITS_BY_WORD = {
    **dict.fromkeys(("val", "valid", "validation", "minival"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("train", "training", "trainval"), "train"),
}
_EVALUATION_WORDS = ("eval", "evaluation", "dev")
"""They name a split only as the last word: `dev board` is a class."""
_STRICT_SPLIT_PATTERN = re.compile(
    r"(?i)((seg|images?|data)[\W_]*)?(val(id(ation)?)?|test(ing)?|train(ing)?|eval(uation)?|dev)[\W_]*(set|data|images|\d*)"
)
_MAX_LISTED_PATH_COUNT = 12


class SplitSelection[Item](NamedTuple):
    split: str | None
    items: list[Item]


def is_strict_split_name(name: str) -> bool:
    """Test whether `name` is only a split's name. `test tube` and `bullet train` contain one, but may be classes."""
    return bool(_STRICT_SPLIT_PATTERN.fullmatch(name))


def parse_split(name: str) -> str | None:
    """Return the split in a name such as `valid`, `val2017` or `instances_train.json`."""
    words = re.findall(r"[a-z]+", name.lower())
    splits = {_SPLITS_BY_WORD[word] for word in words if word in _SPLITS_BY_WORD}
    if not splits and words and words[-1] in _EVALUATION_WORDS:
        return "eval"
    if len(splits) == 1:
        return splits.pop()
    return "train" if "train" in splits else None


def list_non_split_words(name: str) -> list[str]:
    """Return the words that the splits of one dataset share, such as `pets` in `pets_train` and `pets_test`."""
    return [word for word in re.findall(r"[a-z]+", name.lower()) if not parse_split(word)]


def detect_path_split(relative_path: PurePath) -> str | None:
    """Return the split of the innermost component that has one."""
    return next(filter(None, map(parse_split, reversed(relative_path.parts))), None)


def find_split_name(relative_path: PurePath, requested_split: str | None) -> str | None:
    """Return `requested_split` if a component or the stem has it as whole words, or else `detect_path_split`."""
    if requested_split is not None and requested_split.casefold() not in (*_SPLITS_BY_WORD, *_EVALUATION_WORDS):
        pattern = rf"(?i)(?<![a-z0-9]){re.escape(requested_split)}(?![a-z0-9])"
        if re.search(pattern, relative_path.with_suffix("").as_posix()):
            return requested_split
    return detect_path_split(relative_path)


def detect_directory_split(directory: Path) -> str | None:
    """Return the split of a directory such as `valid` or `valid/labels`."""
    return parse_split((directory.parent if directory.name.lower() in LABEL_DIRECTORY_NAMES else directory).name)


def detect_file_split(path: Path) -> str | None:
    """Return the split in a file's name, or else that of its directory."""
    return parse_split(path.stem) or detect_directory_split(path.parent)


def select_split_names(names: Iterable[str | None], requested_split: str | None) -> SplitSelection[str | None]:
    """Select among the split names that the data use. None stands for the items that belong to no split.

    Args:
        names: As in the data, such as `valid`, `val2017` or `holdout`.
        requested_split: The user's choice: one of `names`, or any name of the same standard split. By default, the
            first of "val", "test" and "eval" is selected, or else whatever is not training data.

    Raises:
        ParameterError: If `requested_split` is not among the splits. If it is None and there are only training data,
            or several other splits beside them.
    """
    splits_by_name = {name: parse_split(name or "") for name in names}
    names_by_split: dict[str | None, list[str | None]] = {}
    for name, split in splits_by_name.items():
        names_by_split.setdefault(split, []).append(name)
    listed_names = ", ".join(sorted(filter(None, splits_by_name))[:_MAX_LISTED_PATH_COUNT])
    if requested_split is not None:
        split = parse_split(requested_split)
        if exact_names := [name for name in splits_by_name if name and name.casefold() == requested_split.casefold()]:
            is_standard_name = split == requested_split.casefold()
            return SplitSelection(
                split or exact_names[0], names_by_split[split] if is_standard_name else [*exact_names]
            )
        if split in names_by_split and requested_split.casefold() in (*_SPLITS_BY_WORD, *_EVALUATION_WORDS):
            return SplitSelection(split, names_by_split[split])
        cause = f"the data have no such split, only {listed_names}" if listed_names else "the data have no splits"
        fix = "Specify one of those." if listed_names else "Remove this option."
        raise ParameterError(format_parameter("split", requested_split), cause, fix)
    has_training_split = TRAINING_SPLIT in names_by_split
    # Without a training split, `dev` may be an environment beside `prod`.
    for split in ("val", "test", "eval") if has_training_split else ("val", "test"):
        if split in names_by_split:
            return SplitSelection(split, names_by_split[split])
    if not has_training_split:
        return SplitSelection(None, list(splits_by_name))
    other_names = names_by_split.get(None, [])
    if len(other_names) == 1:
        return SplitSelection(other_names[0], other_names)
    if other_names:
        cause = f"none of the splits ({listed_names}) is named as a validation or test split"
        raise ParameterError(format_parameter("split"), cause, "Specify the one to audit.")
    cause = f"the data have only a training split ({listed_names}), on which a model's metrics are inflated"
    fix = f"Specify held-out data, or set {format_parameter('split', TRAINING_SPLIT)} to use the training data."
    raise ParameterError(format_parameter("split"), cause, fix)


def select_split[Item](
    items: Iterable[Item], get_split_name: Callable[[Item], str | None], requested_split: str | None = None
) -> SplitSelection[Item]:
    """Select the items whose split names `select_split_names` selects."""
    all_items = list(items)
    names = [get_split_name(item) or None for item in all_items]
    split, selected_names = select_split_names(dict.fromkeys(names), requested_split)
    name_set = set(selected_names)
    return SplitSelection(split, [item for item, name in zip(all_items, names, strict=True) if name in name_set])


def select_split_in_file[Item](
    items: list[Item], get_split_name: Callable[[Item], str | None], path: Path, requested_split: str | None
) -> SplitSelection[Item]:
    """Apply `select_split` to the entries of the file `path`. If they name no standard split, its path may."""
    file_split = detect_file_split(path)
    splits = {parse_split(name or "") for name in set(map(get_split_name, items))}
    if file_split and splits <= {None, file_split} and len(splits) == 1 and parse_split(requested_split or file_split):
        return SplitSelection(file_split, items)
    return select_split(items, get_split_name, requested_split)


def select_split_by_directory(
    file_paths: list[Path], root: Path, requested_split: str | None = None
) -> SplitSelection[Path]:
    """Apply `select_split` to per-image files, by the names of the directories between `root` and each file."""
    # `train/labels` and `holdout/labels` are siblings, as `labels/train` and `labels/holdout` are.
    standard_names = LABEL_DIRECTORY_NAMES | IMAGE_DIRECTORY_NAMES
    components_by_directory = {
        directory: tuple(part for part in directory.relative_to(root).parts if part.lower() not in standard_names)
        for directory in {path.parent for path in file_paths}
    }
    child_names: dict[tuple[str, ...], set[str]] = {}
    for components in components_by_directory.values():
        for depth, name in enumerate(components):
            child_names.setdefault(components[:depth], set()).add(name)
    split_names_by_parent = {parent: _filter_split_names(names) for parent, names in child_names.items()}

    def find_split_name(components: tuple[str, ...]) -> str | None:
        """Below the outermost split, a directory such as `train` is a class, unless its siblings are splits too."""
        split_name = None
        for depth, name in enumerate(components):
            split_names = split_names_by_parent[components[:depth]]
            if name in split_names and (split_name is None or sum(map(is_strict_split_name, split_names)) > 1):
                split_name = name
        return split_name

    names_by_directory = {directory: find_split_name(parts) for directory, parts in components_by_directory.items()}
    return select_split(file_paths, lambda path: names_by_directory[path.parent], requested_split)


def _filter_split_names(sibling_names: set[str]) -> set[str]:
    """Return the sibling directories that are splits, and not classes or other groups of images."""
    split_names = set(filter(parse_split, sibling_names))
    if len(split_names) != 1 or len(sibling_names) == 1:
        return sibling_names if len(split_names) > 1 else split_names
    (name,) = split_names
    is_class = not is_strict_split_name(name) or (parse_split(name) == TRAINING_SPLIT and len(sibling_names) > 2)
    return set() if is_class else sibling_names


def require_single_path(paths: list[Path], root: Path, plural_noun: str) -> Path:
    """Return the only element of `paths`, or raise a `DataError` that lists them all.

    Args:
        paths: At least one path under `root`.
        root: The subject of the error.
        plural_noun: What the paths are, such as "annotation sets".
    """
    if len(paths) > 1:
        names = [path.relative_to(root).as_posix() for path in paths[:_MAX_LISTED_PATH_COUNT]]
        if len(paths) > _MAX_LISTED_PATH_COUNT:
            names.append("...")
        cause = f"the directory has {len(paths)} {plural_noun}: {', '.join(names)}"
        raise DataError(root, cause, "Specify the one to use.")
    return paths[0]
