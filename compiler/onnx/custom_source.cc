#include "onnx/custom_source.h"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "base/error.h"

namespace preheat::importer {
namespace {

// A kernel is named once its source is complete. This comes before the user's text, in which nothing is replaced.
constexpr std::string_view kName = "#define PREHEAT_KERNEL @name@\n";

constexpr std::string_view kCIntegers = R"(#pragma GCC diagnostic error "-Wimplicit-function-declaration"
#pragma GCC diagnostic error "-Wincompatible-pointer-types"
#include <stdint.h>
)";

constexpr std::string_view kCudaIntegers = R"(typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
)";

// As structs, so that no arithmetic is done on their bits by mistake.
constexpr std::string_view kHalves = R"(typedef struct { uint16_t bits; } f16;
typedef struct { uint16_t bits; } bf16;
)";

std::string c_type(DType dtype) {
  if (is_half(dtype)) return std::string(name_of(dtype));
  if (is_float(dtype)) return dtype == DType::f32 ? "float" : "double";
  return fmt::format("{}int{}_t", is_signed_integer(dtype) ? "" : "u", 8 * size_of(dtype));
}

std::string literal(int64_t value) { return fmt::format("(int64_t){}ull", static_cast<uint64_t>(value)); }
std::string literal(char value) { return fmt::format("(char){}", static_cast<int>(static_cast<unsigned char>(value))); }

std::string literal(double value) {
  const auto narrow = static_cast<float>(value);
  if (std::isfinite(narrow)) return fmt::format("{:a}f", narrow);
  return std::isnan(narrow) ? "(0.0f / 0.0f)" : narrow > 0 ? "(1.0f / 0.0f)" : "(-1.0f / 0.0f)";
}

class Wrapper {
 public:
  Wrapper(const CustomArguments& arguments, bool is_cuda) {
    for (const auto& [name, dtype, is_written] : arguments.pointers) {
      const std::string type = fmt::format("{}{}*", is_written ? "" : "const ", c_type(dtype));
      const size_t i = values_.size();
      add_field(type, name, is_cuda ? add_parameter(type) : fmt::format("({})preheat_buffers[{}]", type, i));
    }
    for (size_t i = 0; i < arguments.sizes.size(); ++i)
      add_field("int64_t", arguments.sizes[i],
                is_cuda ? add_parameter("int64_t") : fmt::format("preheat_sizes[{}]", i));
    for (const auto& [name, value] : arguments.attributes)
      std::visit([this, &name = name](const auto& one) { add_attribute(name, one); }, value);
  }

  std::string declaration() const { return fmt::format("typedef struct {{\n{}}} Arguments;\n", fields_); }

  std::string c_kernel() const {
    return fmt::format(
        "void PREHEAT_KERNEL(void* const* preheat_buffers, const int64_t* preheat_sizes, int64_t preheat_task,\n"
        "                    int64_t preheat_end, void* preheat_scratch) {{\n{}"
        "  for (; preheat_task < preheat_end; ++preheat_task) compute(preheat_arguments, preheat_task);\n}}\n",
        definition());
  }

  std::string cuda_kernel(int threads) const {
    return fmt::format(
        "extern \"C\" __global__ void __launch_bounds__({}) PREHEAT_KERNEL({}) {{\n{}"
        "  compute(preheat_arguments);\n}}\n",
        threads, fmt::join(parameters_, ", "), definition());
  }

 private:
  std::string definition() const {
    return fmt::format("{}  const Arguments preheat_arguments = {{{}}};\n", tables_, fmt::join(values_, ", "));
  }

  std::string add_parameter(std::string_view type) {
    std::string name = fmt::format("preheat_parameter{}", parameters_.size());
    parameters_.push_back(fmt::format("{} {}", type, name));
    return name;
  }

  void add_field(std::string_view type, const std::string& name, std::string value) {
    if (!names_.insert(name).second)
      fail(ErrorKind::invalid, "its spec uses the name {} twice; rename one", quote(name));
    fields_ += fmt::format("  {} {};\n", type, name);
    values_.push_back(std::move(value));
  }

  // As numbers, so that a string from the model is never code. The last 0 ends a string, and lets a list be empty.
  template <typename Values>
  void add_table(std::string_view type, const std::string& name, const Values& values) {
    const std::string table = fmt::format("preheat_table{}", values_.size());
    tables_ += fmt::format("  static const {} {}[] = {{", type, table);
    for (const auto value : values) tables_ += literal(value) + ", ";
    tables_ += "0};\n";
    add_field(fmt::format("const {}*", type), name, table);
    add_field("int64_t", name + "_count", std::to_string(values.size()));
  }

  void add_attribute(const std::string& name, int64_t value) { add_field("int64_t", name, literal(value)); }
  void add_attribute(const std::string& name, double value) { add_field("float", name, literal(value)); }
  void add_attribute(const std::string& name, const std::string& value) { add_table("char", name, value); }
  void add_attribute(const std::string& name, const std::vector<int64_t>& value) { add_table("int64_t", name, value); }
  void add_attribute(const std::string& name, const std::vector<double>& value) { add_table("float", name, value); }

  std::set<std::string> names_;
  std::string fields_;
  std::string tables_;
  std::vector<std::string> values_;
  std::vector<std::string> parameters_;
};

}  // namespace

std::string custom_source(const CustomSpec& spec, const CustomArguments& arguments, DeviceKind device) {
  const bool is_cuda = device == DeviceKind::cuda;
  const CustomSpec::Code& code = is_cuda ? spec.cuda : spec.c;
  if (code.source.empty()) return {};
  const Wrapper wrapper(arguments, is_cuda);
  std::string text = fmt::format("{}{}{}", kName, is_cuda ? kCudaIntegers : kCIntegers, kHalves);
  for (const auto& [name, dtype] : arguments.types) text += fmt::format("typedef {} {};\n", c_type(dtype), name);
  return fmt::format("{}{}#line 1 \"source\"\n{}\n\n#line 1 \"wrapper\"\n{}", text, wrapper.declaration(), code.source,
                     is_cuda ? wrapper.cuda_kernel(code.threads) : wrapper.c_kernel());
}

}  // namespace preheat::importer
