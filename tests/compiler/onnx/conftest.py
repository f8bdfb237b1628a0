import pytest

from support.interpreter import Interpreter


@pytest.fixture
def interpreter(tmp_path):
    return Interpreter(tmp_path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"
