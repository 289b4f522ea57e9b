"""Finds the directories of absolute paths in text: POSIX, Windows, UNC, home-relative and `file:` URLs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_PATH_START = re.compile(
    r"""
    (?<![\w.…])
    (?:
        file://+(?:[A-Za-z]:/)?
        | (?P<url>[A-Za-z][A-Za-z0-9+.-]{1,30}://[^\s"'<>]*)
        | (?:\\{2,}[?.]\\+)?[A-Za-z]:[\\/]+
        | \\{2,}(?=\w) | (?<!/)//(?=[\w.-]+/[\w$])
        | (?:~(?:[A-Za-z_][\w.-]*)?|\$HOME|\$\{HOME\}|%\w+%)[\\/]+
        | /(?P<root>[\w.@+-]+(?:\ [A-Z][\w.-]*){0,3})/
    )
    """,
    re.VERBOSE,
)
_DIRECTORY_NAME = re.compile(r"""(?P<name>(?:[^\\/\n\t"'`:;|<>]|\b'\b){1,255})(?<![\s,])[\\/]+""")
_FILE_NAME_THEN_TEXT = re.compile(r"\.[a-z]\w{1,7}[.,)]*\s|\s[~$%(]\S*$(?<!\))")
_PROSE = re.compile(
    r"[,.]\s|\s(?:and|as|at|by|for|from|in|is|of|on|or|see|the|to|with)\b"
    r"|\s(?:m?A[PR]\w*|auroc|f1|precision|recall|specificity)$"
)
_REMAINING_PATH = re.compile(r"\S{0,255}(?:[\\/]|\.[A-Za-z])")


class DirectorySpan(NamedTuple):
    """The part of a path before its file name, as indexes into the text."""

    start: int
    end: int
    root: str | None
    """The first directory of a POSIX path, which may instead be a class id or a tensor name. None for other paths."""


def find_directories(text: str) -> Iterator[DirectorySpan]:
    """Yield the directory of each absolute path in `text`, in order. URLs are skipped."""
    position = 0
    while start := _PATH_START.search(text, position):
        position = start.end()
        if not start["url"]:
            position = _find_file_name_start(text, position)
            yield DirectorySpan(start.start(), position, start["root"])


def _find_file_name_start(text: str, position: int) -> int:
    """Skip directory names, such as `My Photos/`, but not the text before a later slash, as in `val for cat/dog`."""
    file_name_start = position
    while (component := _DIRECTORY_NAME.match(text, position)) and not _FILE_NAME_THEN_TEXT.search(component["name"]):
        position = component.end()
        if not _PROSE.search(component["name"]) or _REMAINING_PATH.match(text, position):
            file_name_start = position
    return file_name_start
