"""Names for annotations. Only type checkers import this, since `typing` takes longer to import than a model to load."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]
Dims: TypeAlias = Mapping[str, int | Sequence[int]]
Shapes: TypeAlias = Mapping[str, Sequence[int | str]]


class Settings(TypedDict, total=False):
    """As in the config file, which, with the environment, gives those that are left out."""

    cache: Path | None
    config: Path | None
    read_only_caches: Path | Sequence[Path]
    max_size: str | int
    shared: bool
    verify: str
    trusted_keys: Path | Sequence[Path]
    sign_key: Path
    allow_unsigned: bool
    remote: Path | None
    remote_timeout: str
    rank_timeout: str
    nvrtc: Path
