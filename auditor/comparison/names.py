"""Display names that tell files with one name apart."""

import os
from collections.abc import Sequence
from pathlib import Path

from auditor.core.files import get_display_name


def qualify_file_names(paths: Sequence[Path]) -> list[str]:
    """Return each file's name, such as `best.onnx`, or `train3/best.onnx` if a file elsewhere has that name too.

    Directories may be confidential, so only the nearest that differs from each such file's is shown.
    """
    parts = [tuple(map(get_display_name, _list_ancestors(path))) for path in paths]
    names = []
    for components in parts:
        depths = {
            next((depth for depth, name in enumerate(components) if other[depth : depth + 1] != (name,)), 0)
            for other in parts
            if other[0] == components[0]
        }
        names.append("/".join(filter(None, (components[depth] for depth in sorted(depths | {0}, reverse=True)))))
    return names


def remove_suffixes(file_names: Sequence[str]) -> list[str]:
    """Remove the suffix of each name, unless it alone distinguishes two of them."""
    stems = [name.removesuffix(Path(name).suffix) for name in file_names]
    return [
        stem if stems.count(stem) == file_names.count(name) else name
        for stem, name in zip(stems, file_names, strict=True)
    ]


def _list_ancestors(path: Path) -> list[Path]:
    absolute_path = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would replace a symlink's name)
    return [absolute_path, *absolute_path.parents]
