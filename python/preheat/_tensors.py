"""Tensors that do not speak Python's buffer protocol. The native module calls these."""

from __future__ import annotations

from ._errors import InvalidError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from numpy.typing import NDArray

    from ._native import GpuResult

# DLPack's numbers.
CPU, CUDA, CUDA_MANAGED = 1, 2, 13
LEGACY_STREAM = 1


class GpuTensor:
    """A result on the GPU. `torch.from_dlpack` and `cupy.from_dlpack` take it without a copy, on any stream."""

    __module__ = "preheat"

    def __init__(self, result: GpuResult) -> None:
        self._result = result

    @property
    def shape(self) -> tuple[int, ...]:
        """Its sizes. It is dense and row-major."""
        return tuple(self._result.shape)

    @property
    def dtype(self) -> str:
        """NumPy's name for its type."""
        return self._result.dtype

    def numpy(self) -> NDArray[Any]:
        """Returns a copy in host memory."""
        array: NDArray[Any] = self._result.download()
        return array

    def __array__(self, *arguments: object, **keywords: object) -> NDArray[Any]:
        raise TypeError("a GpuTensor is on the GPU; its numpy() copies it to the host")

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, self._result.device

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device is not None and tuple(dl_device) == (CPU, 0) and copy is not False:
            return self.numpy().__dlpack__()
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a GpuTensor can be copied only to the CPU; take it without a copy, and then copy that")
        return self._result.to_capsule()

    def __repr__(self) -> str:
        return f"GpuTensor(shape={self.shape}, dtype={self.dtype!r}, device={self._result.device})"


def borrow(name: str, value: Any, dtypes: dict[str, str] | None) -> tuple[object, bool]:
    """Returns a DLPack capsule or an array, and whether that array's 16-bit integers stand for bf16."""
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array_interface__"):
            return _capsule_of(value), False
        array = _array_of(value, (dtypes or {}).get(name))
    except (BufferError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        raise InvalidError(f"input {name!r} cannot be read as a tensor: {error}") from error
    return (array.view("uint16"), True) if array.dtype.name == "bfloat16" else (array, False)


def _capsule_of(tensor: Any) -> object:
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    if hasattr(tensor, "resolve_neg"):
        tensor = tensor.resolve_neg()  # PyTorch may hold a sign apart from the data
    if tensor.__dlpack_device__()[0] in (CUDA, CUDA_MANAGED):
        return tensor.__dlpack__(stream=LEGACY_STREAM)
    return tensor.__dlpack__()


def _array_of(value: object, expected_dtype: str | None) -> NDArray[Any]:
    import numpy

    array = numpy.asarray(value)
    is_untyped = isinstance(value, float) or not hasattr(value, "dtype")
    if expected_dtype is not None and is_untyped and array.dtype.kind in "biuf":
        dtype = _bfloat16() if expected_dtype == "bfloat16" else numpy.dtype(expected_dtype)
        # Lists and numbers have no type of their own, but a fraction must not be cut off in silence.
        if array.dtype.kind != "f" or "float" in expected_dtype or array.size == 0:
            return numpy.asarray(value, dtype)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def zeros(shape: list[int], dtype: str) -> NDArray[Any]:
    import numpy

    return numpy.zeros(shape, _bfloat16() if dtype == "bfloat16" else dtype)


def _bfloat16() -> Any:
    import ml_dtypes

    return ml_dtypes.bfloat16


def view_as_bfloat16(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(_bfloat16())
