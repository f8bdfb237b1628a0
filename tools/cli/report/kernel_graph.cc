#include <map>
#include <set>

#include "base/error.h"
#include "cache/image.h"
#include "cache/store.h"
#include "cli/plan_facts.h"
#include "cli/report/report.h"
#include "cli/text.h"
#include "serialize/validate.h"

namespace preheat::cli {
namespace {

constexpr size_t kNodesDrawn = 3;
constexpr size_t kLongestLine = 200;
constexpr int kColours = 8;  // of the scheme pastel28

// Graphviz gives a meaning to backslashes and to HTML's entities, even in a quoted label.
std::string label(const std::vector<std::string>& lines) {
  std::vector<std::string> escaped;
  for (std::string line : lines) {
    if (line.size() > kLongestLine) line = printable(line.substr(0, kLongestLine)) + "...";
    std::string& text = escaped.emplace_back();
    for (const char c : line)
      text += c == '&' ? "&amp;" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  }
  return '"' + join(escaped, "\\n") + '"';
}

class GraphPrinter {
 public:
  GraphPrinter(const pb::Program& program, size_t number) : program_(program), prefix_(fmt::format("v{}_", number)) {}

  void print() {
    for (int i = 0; i < program_.plan().launches_size(); ++i) print_launch(i);
    for (const auto& [buffer, writer] : writers_) {
      if (const std::string end = tensor_node(buffer); !end.empty()) fmt::print("    {} -> {};\n", writer, end);
    }
  }

 private:
  // Empty unless the buffer is an input, an output, a state or a trained tensor.
  std::string tensor_node(uint32_t index) {
    const pb::Buffer& buffer = program_.plan().buffers(static_cast<int>(index));
    if (buffer.kind() == pb::Buffer::ARENA || buffer.kind() == pb::Buffer::WEIGHT) return "";
    const auto at = static_cast<int>(buffer.index());
    const std::string& name = buffer.kind() == pb::Buffer::OUTPUT  ? program_.outputs(at).name()
                              : buffer.kind() == pb::Buffer::INPUT ? program_.inputs(at).name()
                              : program_.states().empty()
                                  ? program_.trained(at).name()
                                  : program_.inputs(static_cast<int>(program_.states(at).input())).name();
    std::string node = fmt::format("{}t{}_{}", prefix_, static_cast<int>(buffer.kind()), at);
    if (tensors_.insert(node).second)
      fmt::print("    {} [shape=ellipse, fillcolor=\"#ffffff\", label={}];\n", node, label({printable(name)}));
    return node;
  }

  void print_launch(int index) {
    const pb::Launch& launch = program_.plan().launches(index);
    const pb::Kernel& kernel = program_.kernels(static_cast<int>(launch.kernel()));
    const std::string node = fmt::format("{}k{}", prefix_, index);
    fmt::print("    {} [fillcolor={}, label={}];\n", node, launch.stream() % kColours + 1,
               label({fmt::format("{}: {}, stream {}", index, printable(kernel.implementation()), launch.stream()),
                      list_names(nodes_of(program_, launch), kNodesDrawn)}));
    std::set<std::string> sources;
    for (int i = 0; i < launch.buffers_size(); ++i) {
      const pb::Parameter& parameter = kernel.parameters(i);
      if (parameter.written() && !parameter.updated()) continue;
      const auto writer = writers_.find(launch.buffers(i));
      sources.insert(writer != writers_.end() ? writer->second
                     : parameter.written()    ? ""
                                              : tensor_node(launch.buffers(i)));
    }
    sources.erase("");
    for (const std::string& source : sources) fmt::print("    {} -> {};\n", source, node);
    for (int i = 0; i < launch.buffers_size(); ++i) {
      if (kernel.parameters(i).written()) writers_[launch.buffers(i)] = node;
    }
  }

  const pb::Program& program_;
  const std::string prefix_;
  std::map<uint32_t, std::string> writers_;  // the last of each buffer
  std::set<std::string> tensors_;
};

}  // namespace

void print_kernel_graph(std::span<const StoredVariant> variants) {
  fmt::print("digraph kernels {{\n  node [shape=box, style=filled, colorscheme=pastel28, fontname=Helvetica];\n");
  for (size_t i = 0; i < variants.size(); ++i) {
    const pb::Program program = read_program(variants[i]);
    validate_program(program);
    fmt::print("  subgraph cluster_{} {{\n    label={};\n", i,
               label({printable(program.target()) + " " + abbreviate(variants[i].digest)}));
    GraphPrinter(program, i).print();
    fmt::print("  }}\n");
  }
  fmt::print("}}\n");
}

}  // namespace preheat::cli
