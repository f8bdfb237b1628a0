#include "targets.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/tensor_bytes.h"
#include "compile.h"
#include "ir/verifier.h"
#include "loader/binder.h"
#include "loader/signature.h"
#include "onnx/import.h"
#include "plan/plan.h"
#include "serialize/format.h"
#include "serialize/ranks.h"
#include "serialize/trained.h"
#include "serialize/validate.h"
#include "store_targets.h"
#include "tensor_files/tensor_files.h"

namespace preheat::fuzz {
namespace {

void check_tensor(const HostTensor& tensor) {
  if (tensor_bytes(tensor.dtype, tensor.shape) != tensor.data.view.size()) fail_internal("data and shape disagree");
}

void read_npy(const Bytes& file) {
  const HostTensor tensor = decode_npy(file, "fuzz.npy");
  check_tensor(tensor);
  const HostTensor again = decode_npy(Bytes::own(encode_npy(tensor.view())), "again.npy");
  if (again.shape != tensor.shape || again.data.view != tensor.data.view) fail_internal("a round trip changed it");
}

void read_safetensors(const Bytes& file) {
  const std::vector<HostTensor> tensors = decode_safetensors(file, "fuzz.safetensors");
  std::vector<TensorView> views;
  for (const HostTensor& tensor : tensors) {
    check_tensor(tensor);
    views.push_back(tensor.view());
  }
  const std::vector<HostTensor> again = decode_safetensors(Bytes::own(encode_safetensors(views)), "again.safetensors");
  const auto contents = [](const HostTensor& tensor) { return tensor.data.view; };
  if (!std::ranges::equal(tensors, again, {}, contents, contents)) fail_internal("a round trip changed it");
}

// With every dim at its least, then at its greatest. The binder never reads the data.
void bind_inputs(const pb::Program& program) {
  const std::vector<TensorInfo> inputs = describe_inputs(program);
  for (const TensorInfo& output : describe_outputs(program)) shape_text(output.shape);
  Binder binder(program);
  for (const auto end : {&Range::min, &Range::max}) {
    std::vector<TensorView> given;
    for (const TensorInfo& input : inputs) {
      given.push_back({input.name, input.dtype, {}, &program});
      for (const Axis& axis : input.shape) given.back().shape.push_back(axis.range.*end);
    }
    const Call call = binder.bind(given);
    // A loop may well be endless.
    for (int step = 0, taken = 0; step < program.plan().steps_size() && taken < 1000; ++taken) {
      step = call.stepper->take_step(step, program.dims(static_cast<int>(program.plan().steps(step).dim())).max());
    }
  }
}

// As a checkpoint is gathered.
void split_trained(const pb::Program& program) {
  constexpr uint64_t kLargestSplit = 1 << 16;
  const Mesh mesh = mesh_of(program);
  for (const pb::Trained& tensor : program.trained()) {
    if (whole_bytes(tensor) > kLargestSplit) continue;
    std::string times_taken(whole_bytes(tensor), 0);
    for (const int owner : owners_of(tensor, mesh)) {
      for_each_run(tensor, mesh, owner, [&](uint64_t in_whole, uint64_t /*in_part*/, uint64_t bytes) {
        for (uint64_t i = 0; i < bytes; ++i) ++times_taken.at(in_whole + i);
      });
    }
    if (times_taken.find_first_not_of('\1') != std::string::npos) fail_internal("the parts do not make up the whole");
  }
}

// The file is a program, followed by its code as a field that the schema lacks.
void read_program(const Bytes& file) {
  ProgramImage image{.program = decode_program(file.view)};
  const size_t code_bytes = std::min<uint64_t>(image.program.code().size(), file.view.size());
  image.code = {file.view.substr(file.view.size() - code_bytes), file.owner};
  for (const pb::Blob& pack : image.program.weight_packs()) {
    image.weight_packs.push_back({{file.view.data(), pack.size()}});  // only its size is looked at
  }
  validate_image(image);
  verify_plan(image.program);
  split_trained(image.program);
  bind_inputs(image.program);
}

// Gives every open size a range. The choice follows from the file alone, so that a replay makes the same one.
Graph import_model(const Bytes& file) {
  constexpr Interval kRanges[] = {{1, 8}, {1, 64}, {0, 9}, {5, 5}, {4, 40}, {1, INT32_MAX}};
  Random random(file.view.size());
  const OnnxModel model(file, "fuzz.onnx");
  model.external_locations();
  ImportOptions options;
  for (const DeclaredInput& input : model.inputs()) {
    std::vector<std::string>& axes = options.shapes[input.name] = input.shape.value_or(std::vector<std::string>(2));
    for (std::string& axis : axes) {
      if (axis.empty()) axis = "open";
      if (axis.find_first_not_of("0123456789") != std::string::npos) options.dims[axis] = random.pick(kRanges);
    }
  }
  return model.import(options, [&](const std::string&) { return file; });
}

void read_onnx(const Bytes& file) { verify_graph(import_model(file), "import"); }

// As far as the kernels' sources and the smaller weights.
void compile_onnx(const Bytes& file) {
  constexpr uint64_t kLargestWeightMade = 1 << 16;
  const auto target = parse_target(file.view.size() % 4 == 0 ? "cuda:sm_80" : "cpu:x86-64-v3");
  const Compilation compilation = compile(import_model(file), {.target = target, .streams = 2}, nullptr);
  for (const PackedWeight& weight : compilation.weights) {
    const uint64_t bytes = compilation.program.plan().buffers(weight.buffer).max_bytes();
    if (bytes <= kLargestWeightMade && weight.make(0).view.size() != bytes) fail_internal("a weight has another size");
  }
}

constexpr Target kTargets[] = {
    {"npy", read_npy, mutate_npy},
    {"safetensors", read_safetensors, mutate_safetensors},
    {"program", read_program, mutate_protobuf},
    {"package", read_package, mutate_package},
    {"entry", read_entry, mutate_protobuf},
    {"onnx", read_onnx, mutate_protobuf},
    {"compile", compile_onnx, mutate_protobuf},
};

}  // namespace

std::span<const Target> targets() { return kTargets; }

}  // namespace preheat::fuzz
