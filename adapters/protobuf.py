"""Reads the Protocol Buffers messages of an ONNX file."""

from collections.abc import Iterable, Iterator

import onnx
from google.protobuf.message import Message


def iterate_nodes_and_tensors(message: Message) -> Iterator[onnx.NodeProto | onnx.TensorProto]:
    """Yield every node and tensor, recursing into subgraphs, attributes, functions and sparse tensors."""
    if isinstance(message, onnx.NodeProto | onnx.TensorProto):
        yield message
    if isinstance(message, onnx.TensorProto | onnx.ValueInfoProto):
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from iterate_nodes_and_tensors(child)


def decode_text(field: str | bytes) -> str:
    """Protocol Buffers returns bytes for a string field that is not valid UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def parse_entries(entries: Iterable[onnx.StringStringEntryProto]) -> dict[str, str]:
    return {decode_text(entry.key): decode_text(entry.value) for entry in entries}
