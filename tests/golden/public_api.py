"""Describes the public API as JSON, and finds the incompatible changes between two descriptions."""

import dataclasses
import inspect
import typing
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

import auditor
from auditor.cli import group

SNAPSHOT_PATH = Path(__file__).parents[1] / "data" / "public-api.json"

_REQUIRED = "<required>"


def describe_public_api() -> dict:
    """Return the exported functions and classes, the serialized types that they contain, and the CLI."""
    exports = {name: getattr(auditor, name) for name in auditor.__all__}
    classes = {name: value for name, value in exports.items() if inspect.isclass(value)}
    structs = {name: value for name, value in classes.items() if issubclass(value, msgspec.Struct)}
    return {
        "functions": {name: _describe_function(value) for name, value in exports.items() if name not in classes},
        "classes": {name: _describe_class(value) for name, value in classes.items()},
        "serialized_fields": {name: _describe_struct(struct) for name, struct in structs.items()},
        "commands": {name: _describe_command(command) for name, command in {"": group, **group.commands}.items()},
    }


def find_incompatibilities(expected: object, actual: object, path: str = "") -> Iterator[str]:
    """Yield one message for each removal or change.

    A dictionary may gain keys, unless they are required parameters. A list may gain items at its end.
    """
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, expected_value in expected.items():
            if key in actual:
                yield from find_incompatibilities(expected_value, actual[key], f"{path}/{key}")
            else:
                yield f"{path}/{key}: removed"
        if path.endswith("/defaults"):
            for key in sorted(actual.keys() - expected.keys()):
                if actual[key] == _REQUIRED:
                    yield f"{path}/{key}: new required parameter"
    elif isinstance(expected, list) and isinstance(actual, list):
        if actual[: len(expected)] != expected:
            yield f"{path}: expected a list that starts with {expected}, got {actual}"
    elif expected != actual:
        yield f"{path}: expected {expected!r}, got {actual!r}"


def _describe_function(function: typing.Callable) -> dict:
    positional_names = []
    defaults = {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            (typed_dict,) = typing.get_args(parameter.annotation)
            defaults |= dict.fromkeys(typed_dict.__annotations__, "<optional>")
            continue
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            positional_names.append(name)
        defaults[name] = _REQUIRED if parameter.default is parameter.empty else repr(parameter.default)
    return {"positional": positional_names, "defaults": defaults}


def _describe_class(cls: type) -> dict:
    if issubclass(cls, Exception):
        return _describe_function(cls.__init__)
    if dataclasses.is_dataclass(cls):
        field_names = [field.name for field in dataclasses.fields(cls)]
    else:
        field_names = list(cls.__struct_fields__)
    property_names = [name for name, value in inspect.getmembers(cls) if isinstance(value, property)]
    attribute_names = [name for name in (*field_names, *property_names) if not name.startswith("_")]
    description = {"attributes": dict.fromkeys(attribute_names, True)}
    if cls is auditor.Proposals:  # a user's decoder constructs it
        description |= _describe_function(cls)
    return description


def _describe_struct(struct: type[msgspec.Struct]) -> dict:
    return {
        path: _describe_default(member) if isinstance(member, msgspec.inspect.Field) else True
        for path, member in iterate_struct_members(msgspec.inspect.type_info(struct))
    }


def iterate_struct_members(type_info: msgspec.inspect.Type, path: str = "") -> Iterator[tuple[str, object]]:
    """Yield each field and literal value under `type_info`, with a path of JSON keys and no class names."""
    match type_info:
        case msgspec.inspect.StructType():
            prefix = f"{path}[{type_info.tag}]" if type_info.tag else path
            for field in type_info.fields:
                yield f"{prefix}.{field.encode_name}", field
                yield from iterate_struct_members(field.type, f"{prefix}.{field.encode_name}")
        case msgspec.inspect.LiteralType():
            yield from ((f"{path}={value}", value) for value in type_info.values)
        case msgspec.inspect.EnumType():
            yield from ((f"{path}={member.value}", member.value) for member in type_info.cls)
        case msgspec.inspect.UnionType():
            for member_type in type_info.types:
                yield from iterate_struct_members(member_type, path)
        case msgspec.inspect.TupleType():
            for item_type in type_info.item_types:
                yield from iterate_struct_members(item_type, path)
        case msgspec.inspect.CollectionType():
            yield from iterate_struct_members(type_info.item_type, path)
        case msgspec.inspect.DictType():
            yield from iterate_struct_members(type_info.value_type, path)
        case msgspec.inspect.Metadata():
            yield from iterate_struct_members(type_info.type, path)


def _describe_default(field: msgspec.inspect.Field) -> str:
    if field.required:
        return _REQUIRED
    if field.default is msgspec.NODEFAULT and field.default_factory is msgspec.NODEFAULT:  # the default is `UNSET`
        return "<optional>"
    default = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    if field.encode_name == "schema_version" or isinstance(default, msgspec.Struct):
        return "<optional>"
    return msgspec.json.encode(default).decode()


def _describe_command(command: click.Command) -> dict:
    arguments = []
    options = {}
    for parameter in command.params:
        details = parameter.to_info_dict()
        if isinstance(parameter, click.Argument):
            arguments.append({"required": parameter.required, "nargs": parameter.nargs})
            continue
        for flag in (*parameter.opts, *parameter.secondary_opts):
            options[flag] = {
                "required": parameter.required,
                "is_flag": details["is_flag"],
                "multiple": parameter.multiple,
                "choices": dict.fromkeys(details["type"].get("choices", ()), True),
            }
            if not details["is_flag"]:
                options[flag]["default"] = repr(details["default"])
    return {"arguments": arguments, "options": options}
