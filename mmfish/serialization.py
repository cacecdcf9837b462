"""JSON encoding of values that may contain NumPy arrays and scalars."""

from typing import Any, Literal

import msgspec


def encode_json(value: Any, *, indent: bool = False, sort_keys: bool = False) -> bytes:
    """Encode `value` as UTF-8 JSON. NaN and infinity become null.

    Model directories and review databases store checksums of this output, so its byte layout is
    part of their formats.

    Args:
        value: Built-in types, dataclasses, msgspec structs, and NumPy arrays and scalars.
        indent: Indent by two spaces instead of writing one line.
        sort_keys: Sort the keys of every object.
    """
    order: Literal["sorted"] | None = "sorted" if sort_keys else None
    content = msgspec.json.encode(value, enc_hook=_convert_to_builtin, order=order)
    return msgspec.json.format(content, indent=2) if indent else content


def _convert_to_builtin(value: Any) -> Any:
    if isinstance(value, str):  # msgspec rejects subclasses, such as Problem
        return str(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"Cannot encode a {type(value).__name__} as JSON.")
    return value.tolist()
