"""Removes directory names from a record, including those in users' notes and in messages from other libraries."""

import functools
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import msgspec
from msgspec.structs import replace

from auditor.outputs.path_matching import find_directories
from auditor.reports.records.audit import PolicyResult, Review
from auditor.reports.records.provenance import ModelProvenance

type _RootPredicate = Callable[[str], bool]

_COMMON_ROOT_DIRECTORIES = ("home", "Users", "Volumes", "content", "data", "media", "mnt", "root", "tmp", "var")
_NUMBER_TYPES = frozenset({int, float})
_CLASS_ID_ROOTS = ("m", "g")
"""Of Open Images class ids, such as /m/0k4j."""
_TENSOR_NAME_FIELDS = ("inputs", "outputs", "layers")
"""Not redacted: tensor names can look like paths, and they are needed to reproduce the run."""
_TOML_TOKEN = re.compile(
    r"""
    (?P<comment>\#.*)
    | (?P<key>^[ \t]*(?:name|description)[ \t]*=[ \t]*)?
      (?P<string>"{3}(?:[^\\]|\\[\s\S])*?"{3,5} | '{3}[\s\S]*?'{3,5} | "(?:[^"\\\n]|\\.)*" | '[^'\n]*')
    """,
    re.VERBOSE | re.MULTILINE,
)


def redact_paths[T](value: T) -> T:
    """Return a copy of a string, tuple, dict or struct in which each absolute path is reduced to `…/FILE_NAME`.

    Class ids and tensor names can look like POSIX paths. So such text counts as a path only if its root is a common
    one, exists on this machine, or starts a path in one of the user's notes in `value`.
    """
    note_roots = {span.root for note in _iterate_notes(value) for span in find_directories(note)}

    @functools.cache
    def is_path_root(root: str) -> bool:
        is_known = root in note_roots or root in _COMMON_ROOT_DIRECTORIES or os.access(Path("/", root), os.F_OK)
        return is_known and _is_note_root(root)

    return cast(T, _redact_value(value, is_path_root))


def redact_toml(text: str) -> str:
    """Redact the comments, `name` and `description` of a valid TOML document, and keep it valid."""
    return _TOML_TOKEN.sub(_redact_toml_token, text)


def _iterate_notes(value: Any) -> Iterator[str]:
    """Yield the free text that a user wrote, which other fields of a record may quote."""
    match value:
        case Review():
            yield value.intended_use
        case PolicyResult():
            yield from filter(None, map(_decode_note, _TOML_TOKEN.finditer(value.text)))
        case ModelProvenance():
            yield from filter(None, map(_decode_note, _TOML_TOKEN.finditer(value.recipe)))
        case tuple() if value and isinstance(value[0], ModelProvenance):
            for model in value:
                yield from _iterate_notes(model)
        case msgspec.Struct():
            for field in msgspec.structs.astuple(value):
                yield from _iterate_notes(field)


def _redact_value(value: Any, is_path_root: _RootPredicate) -> Any:
    match value:
        case str():
            return _redact_text(value.encode(errors="replace").decode(), is_path_root)
        case tuple() if _NUMBER_TYPES.issuperset(map(type, value)):  # the explorer's columns hold millions
            return value
        case tuple():
            return tuple(_redact_value(item, is_path_root) for item in value)
        case dict():
            return {_redact_value(key, is_path_root): _redact_value(item, is_path_root) for key, item in value.items()}
        case ModelProvenance():
            return replace(_redact_fields(value, is_path_root), recipe=redact_toml(value.recipe))
        case PolicyResult():
            return _redact_fields(replace(value, text=redact_toml(value.text)), is_path_root)
        case msgspec.Struct():
            return _redact_fields(value, is_path_root)
    return value


def _redact_fields[T: msgspec.Struct](struct: T, is_path_root: _RootPredicate) -> T:
    field_names = (name for name in struct.__struct_fields__ if name not in _TENSOR_NAME_FIELDS)
    return replace(struct, **{name: _redact_value(getattr(struct, name), is_path_root) for name in field_names})


def _redact_text(text: str, is_path_root: _RootPredicate) -> str:
    if "/" not in text and "\\" not in text:
        return text
    parts = []
    position = 0
    for span in find_directories(text):
        if span.root is None or is_path_root(span.root):
            parts += [text[position : span.start], "…/"]
            position = span.end
    return "".join(parts) + text[position:]


def _is_note_root(root: str) -> bool:
    return root not in _CLASS_ID_ROOTS


def _decode_note(token: re.Match[str]) -> str | None:
    """Return the text of a comment, `name` or `description`, and None for any other string."""
    if token["key"]:
        return str(tomllib.loads(f"text = {token['string']}")["text"])
    return token["comment"]


def _redact_toml_token(token: re.Match[str]) -> str:
    note = _decode_note(token)
    if note is None or (redacted_note := _redact_text(note, _is_note_root)) == note:
        return token[0]
    return token["key"] + json.dumps(redacted_note, ensure_ascii=False) if token["key"] else redacted_note
