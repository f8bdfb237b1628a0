#include "cli/custom_op_file.h"

#include <sstream>

#include "base/error.h"
#include "base/file.h"
#include "cli/strict_json.h"

namespace preheat::cli {
namespace {

using nlohmann::json;

constexpr size_t kMostSpecBytes = 1 << 20;

std::string read_small_file(const std::string& path) {
  const Bytes bytes = read_user_file(path);
  if (bytes.view.size() > kMostSpecBytes)
    fail(ErrorKind::invalid, "{} is larger than 1 MiB, which is the limit", quote(path));
  return std::string(bytes.view);
}

// Whatever else a source included would not be in the key.
void refuse_own_headers(const std::string& line) {
  std::string packed = line;
  std::erase_if(packed, [](char c) { return c == ' ' || c == '\t'; });
  const bool is_system = packed.starts_with("#include<") && !packed.starts_with("#include</") &&
                         packed.substr(0, packed.find('>')).find("..") == std::string::npos;
  if (!packed.starts_with("#include") || is_system) return;
  fail(ErrorKind::invalid, "its source has {}; only system headers such as <math.h> can be included, so paste it in",
       quote(line));
}

// Takes the source out of the spec's section for one device.
std::string take_source(json& spec, const char* device, const std::string& folder) {
  if (!spec.contains(device)) return {};
  json& section = spec[device];
  if (!section.is_object() || section.contains("file") == section.contains("source"))
    fail(ErrorKind::invalid, "its field '{}' needs either 'file' or 'source'", device);
  const std::string file = section.contains("file") ? text_of(section, "file") : "";
  std::string given =
      file.empty() ? text_of(section, "source") : read_small_file(file[0] == '/' ? file : folder + "/" + file);
  section.erase(file.empty() ? "source" : "file");
  if (given.find('\0') != std::string::npos)
    fail(ErrorKind::invalid, "its {} source is not text; save it as UTF-8", device);
  if (given.starts_with("\xEF\xBB\xBF")) given.erase(0, 3);
  std::string source;
  std::istringstream lines(given);
  for (std::string line; std::getline(lines, line);) {
    if (line.ends_with('\r')) line.pop_back();
    refuse_own_headers(line);
    source += line + "\n";
  }
  if (source.empty()) fail(ErrorKind::invalid, "its {} source is empty", device);
  return source;
}

}  // namespace

std::pair<std::string, CustomOpText> read_custom_op(const std::string& path) {
  const std::string text = read_small_file(path);
  try {
    json spec = parse_strict_json(text);
    const std::string domain = text_of(spec, "domain");
    if (domain == "ai.onnx") fail(ErrorKind::invalid, "its domain is the standard's; use one such as com.example");
    CustomOpText op = {.c = take_source(spec, "c", folder_of(path)),
                       .cuda = take_source(spec, "cuda", folder_of(path))};
    op.spec = spec.dump();
    return {domain + "." + text_of(spec, "name"), std::move(op)};
  } catch (const Error& error) {
    fail(error.kind(), "--custom-op {}: {}", quote(path), error.what());
  }
}

}  // namespace preheat::cli
