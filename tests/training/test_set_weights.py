"""From trained weights to a model for inference."""

import numpy as np
import onnx
import onnxruntime
import pytest
from checkpoint_helpers import BATCH, assert_same_tensors, batch, build, classifier, furnish, initializers, take_steps
from onnx import helper, numpy_helper
from safetensors.numpy import load_file, save_file

from support.graphs import Model


@pytest.mark.usefixtures("with_kernels")
@pytest.mark.parametrize("external_data", [None, "weights.bin"])
def test_a_tuned_model_runs_elsewhere_and_compiles_no_kernel(preheat, target, external_data):
    furnish(preheat)
    classifier().save(preheat.folder / "model.onnx", external_data)
    options = ("--target", target, *BATCH)
    preheat.call("build", "model.onnx", *options)
    build(preheat, *options)
    take_steps(preheat, "--target", target, "--steps", 4, "--save-state", "state")
    fifth = preheat.run("step", batch(), "--target", target, "--steps", 5)["logits"]

    (preheat.folder / "out").mkdir()
    written = preheat.json("set-weights", "model.onnx", "state", "-o", "out/tuned.onnx")
    assert written["replaced"] == ["bias", "down", "head", "middle", "up"]
    assert written["external_data"] == (external_data and "out/tuned.onnx.data")
    state = load_file(preheat.folder / "state")
    expected = {name: state.get(name, value) for name, value in initializers(classifier().proto()).items()}
    assert_same_tensors(initializers(onnx.load(preheat.folder / "out/tuned.onnx")), expected)

    x = {"x": batch()["x"]}
    (logits,) = onnxruntime.InferenceSession(preheat.folder / "out/tuned.onnx").run(None, x)
    np.testing.assert_allclose(logits, fifth, atol=1e-5)
    (variant,) = preheat.json("build", "out/tuned.onnx", *options)["variants"]
    assert not variant["hit"] and variant["kernels_compiled"] == 0
    np.testing.assert_allclose(preheat.run("out/tuned.onnx", x, *options)["logits"], fifth, atol=1e-5)


def test_all_else_in_the_file_stays(preheat):
    """With a typed field, a field that is newer than the schema, and external data in a branch."""

    def make(values):
        model = Model()
        model.initializers.append(values)
        inner = numpy_helper.from_array(np.arange(400, dtype=np.float32), "inner")
        branch = helper.make_graph(
            [helper.make_node("Neg", ["inner"], ["negated"])], "", [], [onnx.ValueInfoProto(name="negated")], [inner]
        )
        model.keep(model.If(model.input("go", [], bool), then_branch=branch, else_branch=branch), model.Abs("w"))
        model.nodes[0].metadata_props.add(key="origin", value="line 7")
        return model.proto()

    new = np.array([3, 4], np.float32)
    old = make(helper.make_tensor("w", onnx.TensorProto.FLOAT, [2], [1, 2]))
    onnx.save(old, preheat.folder / "model.onnx", save_as_external_data=True, all_tensors_to_one_file=True)
    save_file({"w": new.astype(np.float16)}, preheat.folder / "new")
    assert preheat.json("set-weights", "model.onnx", "new", "-o", "tuned.onnx")["external_data"] == "tuned.onnx.data"
    tuned = onnx.load(preheat.folder / "tuned.onnx")
    for attribute in tuned.graph.node[0].attribute:
        attribute.g.initializer[0].ClearField("data_location")
    assert tuned == make(numpy_helper.from_array(new, "w"))


def test_weights_that_do_not_fit_write_nothing(preheat):
    classifier().save(preheat.folder / "model.onnx", "tuned.onnx.data")
    head = initializers(classifier().proto())["head"]
    before = {path.name: path.read_bytes() for path in preheat.folder.iterdir()}
    for weights, output, cause in [
        ({"heads": head}, "new.onnx", "no initializer 'heads' (did you mean 'head'?)"),
        ({"head": head[:2]}, "new.onnx", "'head' is f32 [8, 4], and its new values are f32 [2, 4]"),
        ({"head": head.astype(np.int32)}, "new.onnx", "its new values are i32"),
        ({"optimizer.step": np.array(1)}, "new.onnx", "holds none"),
        ({"head": head}, "./model.onnx", "a file of the model itself"),
        ({"head": head}, "tuned.onnx", "a file of the model itself"),
        ({"head": head}, "new.safetensors", "end it in .onnx"),
    ]:
        save_file(weights, preheat.folder / "weights")
        assert cause in preheat.refusal("set-weights", "model.onnx", "weights", "-o", output)
    assert "as a .safetensors file" in preheat.refusal("set-weights", "weights", "model.onnx", "-o", "new.onnx")
    (preheat.folder / "weights").unlink()
    assert {path.name: path.read_bytes() for path in preheat.folder.iterdir() if path.is_file()} == before
