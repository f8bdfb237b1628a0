from __future__ import annotations

import os

from . import _native
from ._errors import InvalidError
from ._fetch import Fetcher
from ._options import each, ranges, require_settings, text
from ._tensors import zeros

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any, Self

    from typing_extensions import Unpack

    from ._types import Dims, Path, Settings

PATH_SETTINGS = ("cache", "config", "read_only_caches", "trusted_keys", "sign_key", "remote", "nvrtc")
NUMPY_KINDS = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}


class TensorInfo:
    """An input, an output or a state. Each axis of `shape` is a size, a dim's name or formula, or None if unknown."""

    __module__ = "preheat"

    def __init__(self, name: str, dtype: str, shape: tuple[int | str | None, ...] | None) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape

    def __repr__(self) -> str:
        return f"TensorInfo({self.name!r}, {self.dtype!r}, {self.shape})"


def _declared(tensor: dict[str, Any]) -> TensorInfo:
    kind = tensor["dtype"].rstrip("0123456789")
    dtype = NUMPY_KINDS.get(kind, kind) + tensor["dtype"][len(kind) :]
    return TensorInfo(tensor["name"], dtype, None if tensor["shape"] is None else tuple(tensor["shape"]))


class Model:
    """Code and weights on one device, made by `load`. Any number of threads may call it at once."""

    __module__ = "preheat"

    def __init__(self, native: _native.Model, fetcher: Fetcher) -> None:
        self._native = native
        self._fetcher = fetcher
        self._input_names: list[str] | None = None
        takes = self._describe("inputs", 0) if self.target is None else self._built(0) + self._built(2)
        self._dtypes = {info.name: info.dtype for info in takes}

    def __call__(self, /, *tensors: Any, **inputs: Any) -> dict[str, Any]:
        """Runs the best variant that accepts the inputs, and returns its outputs by name.

        Inputs come by name, in one dict, or in the order of `inputs`. Each is a NumPy array, a DLPack tensor such as
        PyTorch's, a list or a number. The outputs are new NumPy arrays or, if any input is on the GPU, `GpuTensor`s.
        """
        return self._native.call(self._by_name(tensors, inputs) if tensors else inputs, self._dtypes)

    def _by_name(self, tensors: tuple[Any, ...], inputs: dict[str, Any]) -> dict[str, Any]:
        if len(tensors) == 1 and hasattr(tensors[0], "keys"):
            named = dict(tensors[0])
        else:
            names = self._input_names = self._input_names or [info.name for info in self.inputs]
            if len(tensors) > len(names):
                raise InvalidError(f"{len(tensors)} inputs were given, and the model takes {len(names)}: {names}")
            named = dict(zip(names, tensors, strict=False))
        for name in inputs:
            if name in named:
                raise InvalidError(f"input {name!r} is given twice; give it once")
        return named | inputs

    def _built(self, index: int) -> list[TensorInfo]:
        return [TensorInfo(*described) for described in self._native.signature()[index]]

    def _describe(self, role: str, index: int) -> list[TensorInfo]:
        """What happens to be built of a model file must not make an open size look fixed."""
        if self.target is None or self._native.hides_open_sizes():
            return [_declared(tensor) for tensor in self._fetcher.declared().get(role, [])]
        return self._built(index)

    @property
    def inputs(self) -> list[TensorInfo]:
        """What a call takes, in the model's order."""
        return self._describe("inputs", 0)

    @property
    def outputs(self) -> list[TensorInfo]:
        """What a call returns, in the model's order."""
        return self._describe("outputs", 1)

    @property
    def states(self) -> list[TensorInfo]:
        """The inputs that a context keeps from one call to the next."""
        return self._describe("states", 2)

    @property
    def trains(self) -> bool:
        """Whether it was built with `train`. Each call of a context is then a step."""
        return self._native.trains()

    @property
    def target(self) -> str | None:
        """Such as "cuda:sm_90". It is None until the first call builds a model file that needs its inputs' sizes."""
        return self._native.target()

    @property
    def arena_bytes(self) -> int:
        """The size of an arena for `context`."""
        return self._native.arena_bytes()

    def context(self, *, arena: Any = None, threads: int | None = None) -> Context:
        """Returns working memory for one call at a time, with states of its own.

        `arena` is a contiguous array or tensor on the model's device, of `arena_bytes` or more. The context uses it
        only during its calls, so contexts that take turns can share one.
        """
        return Context(self, self._native.make_context(threads, arena))

    def warmup(self, dims: Mapping[str, int] | None = None) -> None:
        """Loads each variant and runs it on zeros, at those sizes or its smallest, so that no first call is slow."""
        sizes = {name: most for name, (_, most) in ranges(dims).items()}
        shapes = {info: info.shape or () for info in self.inputs + self.states}
        known = [axis for shape in shapes.values() for axis in shape if isinstance(axis, str)]
        for name in sizes.keys() - set(known):
            raise InvalidError(f"the model has no open dim {name!r}{_native.did_you_mean(name, known)}")
        if self._native.warm_up(sizes):
            return
        if self.target is None and self._fetcher.declared()["needs_values"]:
            raise InvalidError("an input's values decide a shape, so only a call can build the model")
        # This builds what is lacking, or names the range that is missed.
        with self.context() as context:
            context(
                {
                    info.name: zeros(
                        [axis if isinstance(axis, int) else sizes.get(axis or "", 1) for axis in shape], info.dtype
                    )
                    for info, shape in shapes.items()
                }
            )

    def close(self) -> None:
        """Frees the code, the weights and the working memory, once the calls under way and the contexts have ended."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a loaded model cannot be pickled or copied; pass its reference, and call preheat.load there")


class Context:
    """The states or the trained weights, and the working memory of one call at a time. `Model.context` makes one."""

    __module__ = "preheat"

    def __init__(self, model: Model, native: _native.Context) -> None:
        self._model = model
        self._native = native

    def __call__(self, /, *tensors: Any, **inputs: Any) -> dict[str, Any]:
        """As a call of the model. A state is as the last call left it, unless it is among the inputs."""
        return self._native.call(self._model._by_name(tensors, inputs) if tensors else inputs, self._model._dtypes)

    def reset(self) -> None:
        """Makes every state as it was at first: empty, or zeros. Training starts again from the model's weights."""
        self._native.reset()

    def read_states(self) -> dict[str, Any]:
        """Returns copies of the states, as the inputs that would restore them. There are none before a first call."""
        return self._native.read_states()

    @property
    def steps(self) -> int:
        """How many training steps were taken, those before a restored checkpoint included."""
        return self._native.steps()

    def save_state(self, path: Path) -> None:
        """Writes the weights and the optimizer's state as a safetensors file, atomically. Every rank calls it."""
        self._native.save(os.fsencode(text(path)), False)

    def restore_state(self, path: Path) -> None:
        """Goes on from a checkpoint, whatever ranks saved it. Exported weights start the optimizer afresh."""
        self._native.restore(os.fsencode(text(path)))

    def export_weights(self, path: Path) -> None:
        """Writes only the weights and the running statistics, in the model's dtypes, for `set_weights`."""
        self._native.save(os.fsencode(text(path)), True)

    def close(self) -> None:
        """Frees the working memory, and lets go of the arena."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _lasting(name: str, value: object) -> str:
    """A later call may need the setting, after the job has changed its folder."""
    word = text(value)
    is_path = name in PATH_SETTINGS and word and not any(mark in word for mark in (":", "-----BEGIN ", "~"))
    return os.path.abspath(word) if is_path else word


def load(
    reference: Path,
    *,
    target: str | None = None,
    device: int = 0,
    dims: Dims | None = None,
    precision: str | None = None,
    threads: int | None = None,
    require_hit: bool = False,
    **settings: Unpack[Settings],
) -> Model:
    """Loads an .onnx file, a tag, a digest or a .heat package.

    Args:
        target: "cpu", "cuda" or an exact one. The default is the GPU if there is one, else the CPU.
        device: The GPU's ordinal.
        dims: Sizes that the program must accept, as in {"batch": 8, "seq": (1, 512)}.
        precision: "f32", "tf32", "f16" or "bf16".
        threads: CPU threads for each call. The default is all that the process may use.
        require_hit: Raise `MissError` instead of building a model file.
        settings: `cache` for the store, `remote` to pull what it lacks, `trusted_keys`, or any of the config file.
    """
    require_settings("load", settings)
    if not isinstance(target, (str, type(None))):
        raise InvalidError(f"a model is loaded for one target, and {target!r} was given")
    if not isinstance(reference, (str, os.PathLike)):
        raise InvalidError(
            f"a {type(reference).__name__} is no reference; give a path, a tag, or the 'manifest' from `build`"
        )
    if not hasattr(device, "__index__") or device < 0:
        raise InvalidError(f"`device` is {device!r}; give a GPU's ordinal, such as 0, and 'cpu' or 'cuda' as `target`")
    named = {name: [_lasting(name, one) for one in each(value)] for name, value in settings.items()}
    sizes = ranges(dims)
    flags = {"target": target, "device": device, "dims": sizes, "precision": precision, "require_hit": require_hit}
    fetcher = Fetcher(
        text(reference),
        flags | {name: values[0] if len(values) == 1 else values or None for name, values in named.items()},
    )
    pairs = [(name, os.fsencode(value)) for name, values in named.items() for value in values]
    name = os.fsencode(text(reference))
    native = _native.Model(
        name, target or "", precision or "", sizes, device, threads or 0, pairs, fetcher, not require_hit
    )
    return Model(native, fetcher)
