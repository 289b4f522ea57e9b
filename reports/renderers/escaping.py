"""Escapes a record's plain text for each output format. Its only markup is `code` in backticks."""

import html
import re

from markupsafe import Markup

_CODE_SPAN = re.compile(r"`([^`\n]+)`")
_SAFE_CODE_SPAN = re.compile(r"(`[\w .,=/:\[\]-]+`)")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
_MARKDOWN_INLINE_SYNTAX = re.compile(
    r"[\\`*\[\]|#~!$@{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.",
    re.IGNORECASE,
)
_MARKDOWN_BLOCK_START = re.compile(r"^(\d+(?=[.)](?: |$))|(?=[-+=]))")


def render_inline_html(text: str) -> Markup:
    """Escape `text` for HTML, and convert its code spans to `<code>` elements."""
    return Markup(_CODE_SPAN.sub(r"<code>\1</code>", str(Markup.escape(text))))


def escape_css_string(text: str) -> str:
    """Escape every character of `text`, for use between the quotes of a CSS string."""
    return "".join(f"\\{ord(character):06x}" for character in text)


def escape_markdown(value: object) -> str:
    """Return `value` as one line in which no renderer finds a link, an HTML tag, a formula or a cell delimiter."""
    line = " ".join(_CONTROL_CHARACTER.sub(" ", str(value)).split())
    segments = _SAFE_CODE_SPAN.split(line)  # odd indexes hold the code spans
    segments[::2] = (
        html.escape(_MARKDOWN_INLINE_SYNTAX.sub(r"\\\g<0>", segment), quote=False) for segment in segments[::2]
    )
    return _MARKDOWN_BLOCK_START.sub(r"\1\\", "".join(segments).replace("``", "` `"))


def escape_csv_formula(cell: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula. Other cells are unchanged."""
    if isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))):
        return f"'{cell}"
    return cell
