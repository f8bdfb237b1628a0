from __future__ import annotations

import os
import sys

from ._command import command
from ._errors import InvalidError
from ._options import each, ranges, require_settings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

    from typing_extensions import Unpack

    from ._types import Dims, Path, Settings, Shapes

# protobuf cannot write a larger message, so weights go to a file of their own well before it.
MOST_INLINE_BYTES = 2**30


def build(
    model: Any,
    example_inputs: Any = None,
    *,
    target: str | Sequence[str] | None = None,
    dims: Dims | None = None,
    tag: str | None = None,
    output: Path | None = None,
    shapes: Shapes | None = None,
    bind: Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    keep: str | Sequence[str] | None = None,
    precision: str | None = None,
    streams: int | None = None,
    max_trips: int | None = None,
    libraries: str | Sequence[str] | None = None,
    custom_ops: Path | Sequence[Path] | None = None,
    tuning: Path | Sequence[Path] | None = None,
    mesh: str | Mapping[str, int] | None = None,
    sharding: Path | Mapping[str, Any] | None = None,
    stages: int | None = None,
    chunks: int | None = None,
    micro_batches: int | None = None,
    cuts: str | Sequence[str] | None = None,
    bucket_size: int | str | None = None,
    bucket_ends: int | Sequence[int] | None = None,
    train: Path | Mapping[str, Any] | None = None,
    schedule: str | None = None,
    export_strategy: Path | None = None,
    push: bool = False,
    server: str | None = None,
    **settings: Unpack[Settings],
) -> dict[str, Any]:
    """Compiles what the store lacks, and returns the JSON of `preheat build`. `load` takes its "manifest".

    Args:
        model: The path of an .onnx file, its bytes, an `onnx.ModelProto`, or a `torch.nn.Module`.
        example_inputs: For a module, the arguments of its `forward`: a tensor, a tuple, or a dict by name.
        target: One or more, such as ["cpu", "cuda:sm_90"]. The default is the GPU if there is one, else the CPU.
        dims: A size or a range for each symbolic dim, as in {"batch": 8, "seq": (1, 512)}.
        tag: A name for the result, by which it loads without the model.
        output: A .heat package to write too.
        shapes: Axes for inputs, as in {"image": ["batch", 3, 224, 224]}. A module's other inputs keep their examples'.
        bind: Arrays, or .npy files, for the inputs whose values decide a shape.
        state: Outputs that stay on the device as inputs, as in {"present.*": "past_key_values.*"}.
        mesh: The ranks, as in {"data": 2, "model": 2}.
        sharding: "auto", a plan's file, or the plan itself, as in {"tensors": {"fc1.weight": [None, "model"]}}.
        train: Makes the program a training step. A file, or the settings themselves, as in
            {"loss": "loss", "trainable": ["*"], "optimizer": {"type": "sgd"}}.
        push: Then send the result to the remote.
        server: The URL of a `preheat serve` that builds it.
        settings: `cache` for the store, `remote`, `sign_key`, or any other of the config file.

    The others are as the flags of `preheat build`. Ctrl-C stops the build, and leaves the store whole.
    """
    import tempfile

    require_settings("build", settings)
    with tempfile.TemporaryDirectory(prefix="preheat-") as folder:
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(model, torch.nn.Module):
            from ._torch import export

            model, fixed = export(model, example_inputs, shapes or {}, ranges(dims), folder, trains=train is not None)
            train = _with_frozen(train, fixed) if train is not None and fixed else train
        elif example_inputs is not None:
            raise InvalidError("example inputs are for a torch.nn.Module; give an ONNX model's sizes with `dims`")
        return command(
            "build",
            as_file(model, folder),
            **{"target": each(target), "dims": dims, "tag": tag, "output": output, "shapes": shapes, "state": state},
            bind={name: _as_npy(value, folder, index) for index, (name, value) in enumerate((bind or {}).items())},
            **{"keep": keep, "precision": precision, "streams": streams, "max_trips": max_trips, "tuning": tuning},
            **{"libraries": libraries, "custom_ops": custom_ops, "push": push, "server": server},
            **{"mesh": mesh, "sharding": _as_json_file(sharding, folder, "plan"), "export_strategy": export_strategy},
            **{"train": _as_json_file(train, folder, "train"), "schedule": schedule},
            **{"stages": stages, "chunks": chunks, "micro_batches": micro_batches, "cuts": cuts},
            **{"bucket_size": bucket_size, "bucket_ends": bucket_ends},
            **settings,
        )


def set_weights(model: Any, weights: Path, output: Path) -> dict[str, Any]:
    """Writes a copy of the model that has the trained weights, and returns the JSON of `preheat set-weights`.

    Args:
        model: The path of an .onnx file, its bytes, or an `onnx.ModelProto`.
        weights: A checkpoint, or exported weights.
        output: The .onnx file to write. Any external data goes beside it, with .data added to its name.
    """
    import tempfile

    with tempfile.TemporaryDirectory(prefix="preheat-") as folder:
        return command("set-weights", as_file(model, folder), weights, output=output)


def as_file(model: Any, folder: str) -> Path:
    if isinstance(model, (str, os.PathLike)):
        return model
    path = os.path.join(folder, "model.onnx")
    if hasattr(model, "graph") and hasattr(model, "SerializeToString"):
        if sum(len(tensor.raw_data) for tensor in model.graph.initializer) > MOST_INLINE_BYTES:
            import copy

            import onnx

            # Saving takes the weights out of the message.
            onnx.save(copy.deepcopy(model), path, save_as_external_data=True, location="model.onnx.data")
            return path
        model = model.SerializeToString()
    if not isinstance(model, (bytes, bytearray, memoryview)):
        raise InvalidError(f"a {type(model).__name__} is no model; give a path, a ModelProto or a torch.nn.Module")
    with open(path, "wb") as file:
        file.write(model)
    return path


def _with_frozen(train: Path | Mapping[str, Any], names: list[str]) -> Path | Mapping[str, Any]:
    """Freezes those that `trainable` does not spell out. Faulty settings are left for the build to explain."""
    import json

    def listed(patterns: Any) -> Any:
        return [patterns] if isinstance(patterns, str) else patterns or []

    fields: dict[str, Any]
    try:
        if isinstance(train, (str, bytes, os.PathLike)):
            with open(train, "rb") as file:
                fields = json.load(file)
        else:
            fields = dict(train)
        unnamed = [name for name in names if name not in listed(fields["trainable"])]
        return fields | {"frozen": [*listed(fields.get("frozen")), *unnamed]}
    except json.JSONDecodeError as error:
        raise InvalidError(f"`train` for a module must be a dict, or JSON without comments: {error}") from error
    except (OSError, ValueError, KeyError, TypeError):
        return train


def _as_json_file(value: Path | Mapping[str, Any] | None, folder: str, name: str) -> Path | None:
    if value is None or isinstance(value, (str, bytes, os.PathLike)):
        return value
    import json

    path = os.path.join(folder, f"{name}.json")
    with open(path, "w", encoding="ascii") as file:
        json.dump(dict(value), file)
    return path


def _as_npy(value: Any, folder: str, index: int) -> Path:
    if isinstance(value, (str, os.PathLike)):
        return value
    import numpy

    path = os.path.join(folder, f"bound{index}.npy")
    numpy.save(path, numpy.asarray(value), allow_pickle=False)
    return path
