"""Packs the data that the page's scripts read."""

import base64
import gzip

import msgspec


def encode_payload(value: object) -> str:
    """Return `value` as gzipped JSON in base64, in which no user's text can close a `script` element."""
    return base64.b64encode(gzip.compress(msgspec.json.encode(value), compresslevel=6, mtime=0)).decode()
