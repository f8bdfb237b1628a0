#include "cli/tensors.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "cli/options.h"
#include "cli/text.h"
#include "cli/training.h"
#include "serialize/trained.h"

namespace preheat::cli {
namespace {

constexpr size_t kPreviewElements = 6;
constexpr float kUsualLearningRate = 1e-3F;

template <typename T>
T load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

std::string format_element(DType dtype, const char* bytes) {
  const auto real = [](double value) { return fmt::format("{:.5g}", value); };
  switch (dtype) {
    case DType::f16: return real(f16_to_float(load<uint16_t>(bytes)));
    case DType::bf16: return real(bf16_to_float(load<uint16_t>(bytes)));
    case DType::f32: return real(load<float>(bytes));
    case DType::f64: return real(load<double>(bytes));
    case DType::boolean: return *bytes != 0 ? "true" : "false";
    case DType::i8: return std::to_string(load<int8_t>(bytes));
    case DType::i16: return std::to_string(load<int16_t>(bytes));
    case DType::i32: return std::to_string(load<int32_t>(bytes));
    case DType::i64: return std::to_string(load<int64_t>(bytes));
    case DType::u8: return std::to_string(load<uint8_t>(bytes));
    case DType::u16: return std::to_string(load<uint16_t>(bytes));
    case DType::u32: return std::to_string(load<uint32_t>(bytes));
    case DType::u64: return std::to_string(load<uint64_t>(bytes));
  }
  fail_internal("unknown dtype");
}

std::string random_bytes(DType dtype, size_t size, std::minstd_rand& random) {
  std::string bytes(size, '\0');
  const auto fill = [&](auto from_real) {
    using Element = decltype(from_real(0.0F));
    for (size_t at = 0; at < size; at += size_of(dtype)) {
      const Element element = from_real(static_cast<float>(random() >> 7) * 0x1p-23F - 1);
      std::memcpy(&bytes[at], &element, sizeof(element));
    }
  };
  switch (dtype) {
    case DType::f16: fill(float_to_f16); break;
    case DType::bf16: fill(float_to_bf16); break;
    case DType::f32: fill([](float value) { return value; }); break;
    case DType::f64: fill([](float value) { return static_cast<double>(value); }); break;
    default: fill([](float value) { return static_cast<uint8_t>(value >= 0); });  // the lowest byte comes first
  }
  return bytes;
}

// A frozen input has left the program's signature, but a caller may go on passing it.
void drop_frozen_inputs(std::vector<TensorView>& inputs, const pb::Request& request) {
  for (const pb::Binding& binding : request.bindings()) {
    const auto input = std::ranges::find(inputs, binding.input(), &TensorView::name);
    if (input == inputs.end()) continue;
    if (digest_of(*input) != binding.tensor()) {
      fail(ErrorKind::invalid, "input {} differs from the values that --bind gives it; keep one", quote(input->name));
    }
    inputs.erase(input);
  }
}

}  // namespace

std::vector<HostTensor> read_inputs(const Arguments& arguments) {
  std::vector<HostTensor> inputs;
  if (!arguments.inputs_file.empty()) {
    inputs = decode_safetensors(read_user_file(arguments.inputs_file), arguments.inputs_file);
  }
  for (const std::string& word : arguments.input_files) inputs.push_back(read_named_npy("--input", word));
  if (arguments.learning_rate) inputs.push_back(learning_rate_input(*arguments.learning_rate));
  std::set<std::string_view> names;
  for (const HostTensor& input : inputs) {
    if (!names.insert(input.name).second)
      fail(ErrorKind::invalid, "input {} is given twice; keep one", quote(input.name));
  }
  return inputs;
}

std::vector<HostTensor> random_inputs(const Model& model, const std::map<std::string, Range>& dims,
                                      std::optional<float> learning_rate) {
  std::vector<TensorInfo> inputs = model.inputs();
  inputs.insert(inputs.end(), model.states().begin(), model.states().end());
  std::minstd_rand random(20'240'229);
  std::vector<HostTensor> tensors;
  for (const TensorInfo& input : inputs) {
    if (model.trains() && input.name == kLearningRateInput) {
      tensors.push_back(learning_rate_input(learning_rate.value_or(kUsualLearningRate)));
      continue;
    }
    HostTensor& tensor = tensors.emplace_back(HostTensor{.name = input.name, .dtype = input.dtype});
    for (const Axis& axis : input.shape) {
      const auto given = dims.find(axis.name);
      const Range wanted = given != dims.end() ? given->second : axis.range;
      // A split may have lowered the end of the range that was asked for.
      tensor.shape.push_back(std::max(wanted.min, std::min(wanted.max, axis.range.max)));
    }
    tensor.data = Bytes::own(random_bytes(input.dtype, data_of(tensor.view()).size(), random));
  }
  return tensors;
}

std::vector<TensorView> views_of(const std::vector<HostTensor>& tensors) {
  std::vector<TensorView> views;
  for (const HostTensor& tensor : tensors) views.push_back(tensor.view());
  return views;
}

std::vector<TensorView> inputs_for(const Model& model, const pb::Request& request,
                                   const std::vector<HostTensor>& tensors) {
  if (tensors.empty() && !model.inputs().empty()) {
    fail(ErrorKind::invalid, "the input {} is missing; pass --input NAME=FILE.npy, --inputs FILE.safetensors or {}",
         quote(model.inputs()[0].name), "--random-inputs");
  }
  std::vector<TensorView> inputs = views_of(tensors);
  drop_frozen_inputs(inputs, request);
  return inputs;
}

std::vector<std::string> state_outputs_of(const pb::Program& program) {
  std::vector<std::string> names;
  for (const pb::State& state : program.states())
    names.push_back(program.outputs(static_cast<int>(state.output())).name());
  return names;
}

std::vector<TensorView> with_states(std::span<const TensorView> outputs, Context& context,
                                    std::span<const std::string> state_outputs) {
  std::vector<TensorView> all(outputs.begin(), outputs.end());
  for (const TensorView& state : context.read_states()) {
    all.push_back(state);
    all.back().name = state_outputs[all.size() - outputs.size() - 1];
  }
  return all;
}

void write_outputs(const std::string& path, std::span<const TensorView> outputs) {
  try {
    write_file(user_file_system(), path, encode_safetensors(outputs));
  } catch (const FileError& error) {
    fail(ErrorKind::invalid, "{}; give --outputs a file that can be written", error.what());
  }
}

std::string preview(const TensorView& tensor) {
  const std::string_view bytes = data_of(tensor);
  const size_t width = size_of(tensor.dtype);
  std::vector<std::string> elements;
  for (size_t at = 0; at < bytes.size() && elements.size() < kPreviewElements; at += width) {
    elements.push_back(format_element(tensor.dtype, &bytes[at]));
  }
  if (bytes.size() > kPreviewElements * width) elements.emplace_back("...");
  return join(elements, " ");
}

}  // namespace preheat::cli
