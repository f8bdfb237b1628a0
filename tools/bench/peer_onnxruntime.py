"""ONNX Runtime as a peer: with its `defaults`, from a `saved` optimised model, or after its `transformer` optimiser."""

import logging

import onnxruntime

import peer

OPTIMISER_KINDS = {"minilm": "bert", "bert-base": "bert", "vit": "vit", "llama": "gpt2"}


def provider(job: peer.Job) -> tuple[str, dict[str, str]]:
    if job.target.startswith("cuda") and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()
        # By default it computes f32 products in tf32, which could not check an f32 result.
        return "CUDAExecutionProvider", {"use_tf32": "0" if job.precision == "f32" else "1"}
    return "CPUExecutionProvider", {}


def prepare(job: peer.Job) -> peer.Prepared:
    if job.setting == "transformer":
        from onnxruntime.transformers.optimizer import optimize_model

        logging.disable(logging.WARNING)
        optimised = optimize_model(job.path, OPTIMISER_KINDS[job.model])
        optimised.save_model_to_file(job.file("model.onnx"), use_external_data_format=True)
        return peer.Prepared(f"ONNX Runtime {onnxruntime.__version__}")
    options = onnxruntime.SessionOptions()
    if job.setting == "saved":
        options.log_severity_level = 3  # it warns that the saved model suits this CPU alone
        options.optimized_model_filepath = job.file("model.onnx")
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    # A provider that cannot start gives way to the CPU's, which only a session shows.
    used = onnxruntime.InferenceSession(job.path, options, providers=[provider(job)]).get_providers()[0]
    where = f" on {used.removesuffix('ExecutionProvider')}" if job.target.startswith("cuda") else ""
    return peer.Prepared(f"ONNX Runtime {onnxruntime.__version__}{where}")


def load(job: peer.Job) -> peer.Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    if job.setting == "saved":
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    path = job.path if job.setting == "defaults" else job.file("model.onnx")
    session = onnxruntime.InferenceSession(path, options, providers=[provider(job)])
    names = [port.name for port in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


if __name__ == "__main__":
    peer.main(prepare, load)
