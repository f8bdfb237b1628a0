#include "serialize/validate.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "base/dtype.h"
#include "base/error.h"
#include "serialize/exprs.h"
#include "serialize/format.h"
#include "serialize/module.h"
#include "serialize/ranks.h"
#include "serialize/validation.h"

namespace preheat {
namespace {

using validation::are_indices;
using validation::is_index;
using validation::require;

using Tensors = google::protobuf::RepeatedPtrField<pb::Tensor>;

constexpr uint32_t kMostBlockThreads = 1024;
constexpr uint64_t kModuleAlignment = 16;

bool lies_within(uint64_t offset, uint64_t bytes, uint64_t total) { return bytes <= total && offset <= total - bytes; }

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

DeviceKind device_of(const pb::Program& program) {
  try {
    return parse_target(program.target()).device;
  } catch (const Error&) {
    fail(ErrorKind::corrupt, "the program's target {} is unknown; build the model again", quote(program.target()));
  }
}

void validate_exprs(const pb::Program& program) {
  for (const pb::Dim& dim : program.dims()) require(0 <= dim.min() && dim.min() <= dim.max(), "a dim's range is empty");
  for (int i = 0; i < program.exprs_size(); ++i) {
    const pb::Expr& e = program.exprs(i);
    require(pb::Expr::Op_IsValid(e.op()), "an expression has an unknown operation");
    if (e.op() == pb::Expr::DIM) {
      require(is_index(e.a(), program.dims_size()), "an expression names a dim that is not there");
    } else if (e.op() != pb::Expr::CONSTANT) {
      require(is_index(e.a(), i) && is_index(e.b(), i), "an expression's operand does not come before it");
    }
  }
  for (const pb::Check& check : program.checks()) {
    require(is_index(check.value_expr(), program.exprs_size()), "a check names an expression that is not there");
  }
}

void validate_tensors(const pb::Program& program, const Tensors& tensors) {
  for (const pb::Tensor& tensor : tensors) {
    require(dtype_from_number(tensor.dtype()).has_value(), "a tensor has an unknown dtype");
    require(are_indices(tensor.shape_exprs(), program.exprs_size()), "a shape names an expression that is not there");
  }
}

void validate_signature(const pb::Program& program) {
  validate_tensors(program, program.inputs());
  validate_tensors(program, program.outputs());
  std::set<std::string_view> names;
  std::vector<bool> is_an_axis(program.dims_size());
  for (const pb::Tensor& input : program.inputs()) {
    require(names.insert(input.name()).second, "two inputs have one name");
    for (const uint32_t index : input.shape_exprs()) {
      const pb::Expr& e = program.exprs(static_cast<int>(index));
      if (e.op() == pb::Expr::DIM) is_an_axis[e.a()] = true;
    }
  }
  for (int i = 0; i < program.dims_size() - program.plan().steps_size(); ++i) {
    require(is_an_axis[i] || program.dims(i).min() == program.dims(i).max(), "a dim is the size of no input's axis");
  }
}

void validate_states(const pb::Program& program) {
  std::set<uint32_t> inputs;
  std::set<uint32_t> outputs;
  for (const pb::State& state : program.states()) {
    require(state.input() < program.inputs_size() && state.output() < program.outputs_size() &&
                inputs.insert(state.input()).second && outputs.insert(state.output()).second,
            "a state does not have an input and an output of its own");
    const pb::Tensor& input = program.inputs(static_cast<int>(state.input()));
    const pb::Tensor& output = program.outputs(static_cast<int>(state.output()));
    require(input.dtype() == output.dtype() && input.shape_exprs_size() == output.shape_exprs_size() &&
                input.shape_exprs_size() == state.room_exprs_size() &&
                are_indices(state.room_exprs(), program.exprs_size()),
            "a state's shapes do not match");
  }
}

void validate_kernel(const pb::Kernel& kernel, DeviceKind device, uint64_t code_bytes) {
  require(!kernel.name().empty(), "a kernel has no name");
  for (const pb::Parameter& parameter : kernel.parameters()) {
    require(dtype_from_number(parameter.dtype()).has_value(), "a kernel's parameter has an unknown dtype");
  }
  require(kernel.scratch_bytes() <= kMostBytes, "a kernel's scratch memory is too large");
  if (device != DeviceKind::cuda || kernel.on_host() || !has_code(kernel)) return;
  require(kernel.block_threads() >= 1 && kernel.block_threads() <= kMostBlockThreads, "a kernel's block is impossible");
  require(kernel.module_offset() % kModuleAlignment == 0, "a kernel's module is not aligned");
  require(lies_within(kernel.module_offset(), kernel.module_bytes(), code_bytes), "a module lies outside the code");
  require(lies_within(kernel.cubin_bytes(), kPtxLengthBytes + 1, kernel.module_bytes()),
          "a cubin lies outside its module");
}

void validate_buffers(const pb::Program& program, DeviceKind device, const std::vector<uint64_t>& pack_bytes) {
  const pb::Plan& plan = program.plan();
  require(plan.arena_bytes() <= kMostBytes, "the arena is too large");
  std::vector<int> output_buffers(program.outputs_size());
  for (const pb::State& state : program.states()) ++output_buffers[state.output()];
  // With their padding, as an executor lays them out after the arena.
  uint64_t working_bytes = plan.arena_bytes() + buffer_alignment(device);
  for (const pb::Buffer& buffer : plan.buffers()) {
    require(pb::Buffer::Kind_IsValid(buffer.kind()), "a buffer is of an unknown kind");
    require(buffer.max_bytes() <= kMostBytes, "a buffer is too large");
    require(buffer.offset() % buffer_alignment(device) == 0, "a buffer is not aligned");
    require(!buffer.has_bytes_expr() || buffer.bytes_expr() < program.exprs_size(), "a buffer's size is not there");
    if (buffer.kind() != pb::Buffer::ARENA && buffer.kind() != pb::Buffer::WEIGHT) {
      working_bytes += buffer.max_bytes() + buffer_alignment(device);
      require(working_bytes <= kMostBytes, "its inputs, outputs and arena together are too large");
    }
    if (buffer.kind() == pb::Buffer::ARENA) {
      require(lies_within(buffer.offset(), buffer.max_bytes(), plan.arena_bytes()), "a buffer lies outside the arena");
    } else if (buffer.kind() == pb::Buffer::WEIGHT) {
      require(buffer.index() < pack_bytes.size(), "a weight names a pack that is not there");
      require(lies_within(buffer.offset(), buffer.max_bytes(), pack_bytes[buffer.index()]),
              "a weight lies outside its pack");
    } else if (buffer.kind() == pb::Buffer::INPUT) {
      require(is_index(buffer.index(), program.inputs_size()), "a buffer names an input that is not there");
    } else if (buffer.kind() == pb::Buffer::STATE) {
      require(is_index(buffer.index(), std::max(program.states_size(), program.trained_size())),
              "a buffer names a state that is not there");
    } else {
      require(is_index(buffer.index(), program.outputs_size()), "a buffer names an output that is not there");
      ++output_buffers[buffer.index()];
    }
  }
  for (const int count : output_buffers) require(count == 1, "an output does not have exactly one buffer");
}

void validate_arguments(const pb::Program& program, const pb::Launch& launch, DeviceKind device) {
  require(is_index(launch.kernel(), program.kernels_size()), "a launch names a kernel that is not there");
  const pb::Kernel& kernel = program.kernels(static_cast<int>(launch.kernel()));
  require(launch.buffers_size() == kernel.parameters_size(), "a launch's buffers do not match its kernel's parameters");
  require(are_indices(launch.buffers(), program.plan().buffers_size()), "a launch names a buffer that is not there");
  for (int i = 0; i < launch.buffers_size(); ++i) {
    const pb::Buffer::Kind kind = program.plan().buffers(static_cast<int>(launch.buffers(i))).kind();
    require(!kernel.parameters(i).written() || (kind != pb::Buffer::INPUT && kind != pb::Buffer::WEIGHT),
            "a launch writes to an input or a weight");
  }
  require(
      launch.grid_exprs_size() == (device == DeviceKind::cuda && !kernel.on_host() && !kernel.has_collective() ? 3 : 1),
      "a launch's grid has the wrong rank");
  require(are_indices(launch.grid_exprs(), program.exprs_size()) &&
              are_indices(launch.scalar_exprs(), program.exprs_size()),
          "a launch names an expression that is not there");
  require(are_indices(launch.origins(), program.origins_size()), "a launch names an origin that is not there");
}

void validate_launches(const pb::Program& program, DeviceKind device) {
  const pb::Plan& plan = program.plan();
  require(plan.streams() <= kMostStreams, "the plan has too many streams");
  require(plan.events() <= static_cast<uint32_t>(plan.launches_size()), "the plan has more events than launches");
  std::vector<bool> recorded(plan.events());
  std::vector<int> scalar_counts(program.kernels_size(), -1);
  for (const pb::Launch& launch : plan.launches()) {
    validate_arguments(program, launch, device);
    int& scalar_count = scalar_counts[launch.kernel()];
    require(scalar_count < 0 || scalar_count == launch.scalar_exprs_size(), "a kernel's launches differ in scalars");
    scalar_count = launch.scalar_exprs_size();

    require(launch.stream() < plan.streams(), "a launch names a stream that is not there");
    for (const uint32_t event : launch.wait_events()) {
      require(event < plan.events() && recorded[event], "a launch waits for an event that has not been recorded");
    }
    if (!launch.has_record_event()) continue;
    require(launch.record_event() < plan.events(), "a launch names an event that is not there");
    recorded[launch.record_event()] = true;
  }
}

void validate(const pb::Program& program, uint64_t code_bytes, const std::vector<uint64_t>& pack_bytes) {
  const DeviceKind device = device_of(program);
  validate_exprs(program);
  validate_signature(program);
  validate_states(program);
  for (const pb::Kernel& kernel : program.kernels()) validate_kernel(kernel, device, code_bytes);
  validate_buffers(program, device, pack_bytes);
  validate_launches(program, device);
  validation::validate_host_work(program, code_bytes);
  validation::validate_libraries(program);
  validation::validate_ranks(program);
  validation::validate_trained(program);
}

uint64_t validated_size(const pb::Blob& blob) {
  require(is_hex(blob.sha256(), 64) && is_hex(blob.xxh3(), 32), "a blob's digest is malformed");
  require(blob.size() <= kMostBytes, "a blob is too large");
  return blob.size();
}

template <typename T>
T read_at(std::string_view bytes, uint64_t offset) {
  require(lies_within(offset, sizeof(T), bytes.size()), "a cubin is cut short");
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

// The driver is given no length, and reads wherever the ELF's own tables point.
void validate_cubin(std::string_view cubin) {
  require(cubin.starts_with(ELFMAG), "a cubin is not an ELF file");
  const auto header = read_at<Elf64_Ehdr>(cubin, 0);
  require(lies_within(header.e_phoff, uint64_t{header.e_phnum} * sizeof(Elf64_Phdr), cubin.size()) &&
              header.e_shoff <= cubin.size(),
          "a cubin is cut short");
  for (uint64_t i = 0; i < header.e_shnum; ++i) {
    const auto section = read_at<Elf64_Shdr>(cubin, header.e_shoff + i * sizeof(Elf64_Shdr));
    // Some of NVIDIA's own section types take no room in the file, as SHT_NOBITS does.
    const bool is_in_file = section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC;
    require(!is_in_file || lies_within(section.sh_offset, section.sh_size, cubin.size()), "a cubin is cut short");
  }
}

void validate_module(const pb::Kernel& kernel, std::string_view code) {
  const CudaModule module = module_of(kernel, code);
  validate_cubin(module.cubin);
  const auto length = read_at<uint64_t>(code, kernel.module_offset() + kernel.cubin_bytes());
  require(length >= 1 && length <= module.ptx.size() && module.ptx[length - 1] == '\0', "a kernel's PTX is cut short");
}

}  // namespace

void validate_program(const pb::Program& program) {
  std::vector<uint64_t> pack_bytes;
  for (const pb::Blob& pack : program.weight_packs()) pack_bytes.push_back(validated_size(pack));
  validate(program, validated_size(program.code()), pack_bytes);
}

void validate_image(const ProgramImage& image) {
  std::vector<uint64_t> pack_bytes;
  for (const Bytes& pack : image.weight_packs) pack_bytes.push_back(pack.view.size());
  validate(image.program, image.code.view.size(), pack_bytes);
  if (device_of(image.program) != DeviceKind::cuda) return;
  for (const pb::Kernel& kernel : image.program.kernels()) {
    if (!kernel.on_host() && has_code(kernel)) validate_module(kernel, image.code.view);
  }
}

}  // namespace preheat
