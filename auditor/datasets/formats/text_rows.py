"""What the formats with one text file for each image share."""

import re
from pathlib import Path

_AUXILIARY_STEM_PATTERN = re.compile(
    r"readme.*|licen[cs]e.*|notes?|.*(classes|labels|names)|(train|val|test)[a-z]*", re.IGNORECASE
)


def is_auxiliary_file(path: Path) -> bool:
    """Test for the name of a file that lies beside labels without being one, such as `classes.txt`."""
    return bool(_AUXILIARY_STEM_PATTERN.fullmatch(path.stem))


def split_row(line: str) -> list[str]:
    """Return the values before any `#`. Whitespace or semicolons separate them, or else commas."""
    text = line.partition("#")[0].replace(";", " ").strip(", \t")
    tokens = [token.rstrip(",") for token in text.split()]
    return tokens[0].split(",") if len(tokens) == 1 else tokens
