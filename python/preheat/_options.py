"""From keyword arguments to the words of the command line."""

from __future__ import annotations

import os

from ._errors import InvalidError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from ._types import Dims

SETTINGS = (
    *("cache", "config", "read_only_caches", "max_size", "shared", "verify"),
    *("trusted_keys", "sign_key", "allow_unsigned", "remote", "remote_timeout", "rank_timeout", "nvrtc"),
)
# The names of the config file and the project file, where those of the flags differ.
FLAGS = {
    "read_only_caches": "read-only-cache",
    "trusted_keys": "trusted-key",
    "dims": "dim",
    "shapes": "shape",
    "custom_ops": "custom-op",
    "libraries": "library",
    "cuts": "cut",
    "bucket_ends": "bucket-end",
}
LARGEST_SIZE = 2**31 - 1


def require_settings(function: str, settings: Mapping[str, object]) -> None:
    for name in settings:
        if name not in SETTINGS:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")


def each(value: object) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple, set, frozenset)) else [] if value is None else [value]


def text(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    word = os.fsdecode(value) if isinstance(value, (bytes, os.PathLike)) else str(value)
    if "\0" in word:
        raise InvalidError(f"{word[:80]!r} holds a NUL character, which no name or path can")
    return word


def ranges(dims: Dims | None) -> dict[str, tuple[int, int]]:
    found = {}
    for name, sizes in (dims or {}).items():
        ends = each(sizes)
        are_whole = len(ends) in (1, 2) and all(hasattr(end, "__index__") for end in ends)
        if not are_whole or not 0 <= ends[0] <= ends[-1] <= LARGEST_SIZE:
            raise InvalidError(
                f"dims[{name!r}] is {sizes!r}; give one size, or the least and the greatest, as in (1, 512)"
            )
        found[name] = int(ends[0]), int(ends[-1])
    return found


def flag_words(options: Mapping[str, Any]) -> list[str]:
    """Each value is joined to its flag, so none can be taken for another flag."""
    words = []
    for name, value in options.items():
        flag = "--" + FLAGS.get(name, name.rstrip("_").replace("_", "-"))
        values: list[object]
        if name == "dims":
            values = [f"{dim}={least}..{most}" for dim, (least, most) in ranges(value).items()]
        elif name == "mesh" and hasattr(value, "items"):
            values = [",".join(f"{axis}={size}" for axis, size in value.items())]
        elif hasattr(value, "items"):
            values = [f"{key}={','.join(map(text, each(item)))}" for key, item in value.items()]
        else:
            values = each(value)
        for one in values:
            if one is True:
                words.append(flag)
            elif one is not False or name in SETTINGS:
                words += [f"{flag}={text(one)}"] if text(one) else [flag, ""]
    return words
