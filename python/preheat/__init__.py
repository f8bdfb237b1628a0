"""Compile ONNX models ahead of time, and start them in milliseconds.

preheat.build("model.onnx", target=["cpu", "cuda:sm_90"], dims={"seq": (1, 512)}, tag="encoder")
model = preheat.load("encoder", require_hit=True)
outputs = model(input_ids=ids, attention_mask=mask)
"""

# Every module that is imported here imports only what a warm start needs, and the rest where it is used.
from ._build import build, set_weights
from ._command import command, pull, push
from ._errors import CorruptError, Error, InvalidError, MissError
from ._model import Context, Model, TensorInfo, load
from ._native import VERSION as __version__
from ._session import InferenceSession
from ._tensors import GpuTensor

__all__ = [
    "Context",
    "CorruptError",
    "Error",
    "GpuTensor",
    "InferenceSession",
    "InvalidError",
    "MissError",
    "Model",
    "TensorInfo",
    "__version__",
    "build",
    "command",
    "load",
    "pull",
    "push",
    "set_weights",
]


TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import backend as backend
else:

    def __getattr__(name: str) -> object:
        """`backend` imports onnx, so it waits until it is used."""
        if name != "backend":
            raise AttributeError(f"module 'preheat' has no attribute {name!r}")
        import importlib

        return importlib.import_module(".backend", __name__)
