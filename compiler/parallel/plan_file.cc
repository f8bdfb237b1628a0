#include "parallel/plan_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/suggest.h"

namespace preheat::parallel {
namespace {

using nlohmann::json;

constexpr int64_t kLargestFactor = 1 << 30;

void require_only(const json& object, const std::vector<std::string>& fields) {
  for (const auto& [name, value] : object.items()) {
    if (std::ranges::count(fields, name) > 0) continue;
    fail(ErrorKind::invalid, "it has the unknown field {}{}; the fields are {}", quote(name),
         did_you_mean(name, fields), fmt::join(fields, ", "));
  }
}

const json& list_in(const json& object, const char* field) {
  static const json none = json::array();
  if (!object.contains(field)) return none;
  if (!object[field].is_array()) fail(ErrorKind::invalid, "its '{}' must be a list", field);
  return object[field];
}

// The ranks of each group, for each mesh axis.
json groups_of(const Mesh& mesh) {
  json groups = json::object();
  for (int axis = 0; axis < std::ssize(mesh.axes); ++axis) {
    for (int first = 0; first < mesh.ranks(); ++first) {
      if (mesh.coordinate(first, axis) != 0) continue;
      json& members = groups[mesh.axes[axis].name].emplace_back();
      for (int position = 0; position < mesh.axes[axis].size; ++position)
        members.push_back(mesh.moved(first, axis, position));
    }
  }
  return groups;
}

// Reads the names of mesh axes, each at most once.
class AxisReader {
 public:
  explicit AxisReader(const Mesh& mesh) : mesh_(mesh) {}

  int mesh_axis(const json& value) {
    if (!value.is_string())
      fail(ErrorKind::invalid, "it has a JSON {} where a mesh axis's name belongs", value.type_name());
    const std::string name = value.get<std::string>();
    std::vector<std::string> names;
    for (int axis = 0; axis < std::ssize(mesh_.axes); ++axis) {
      if (mesh_.axes[axis].is_stages) continue;
      if (names.emplace_back(mesh_.axes[axis].name) != name) continue;
      if (!seen_.insert(axis).second)
        fail(ErrorKind::invalid, "it names the mesh axis {} twice; keep one", quote(name));
      return axis;
    }
    fail(ErrorKind::invalid, "--mesh has no axis {}{}; its axes are {}", quote(name), did_you_mean(name, names),
         names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
  }

  std::vector<Factors> axes(const json& list) {
    std::vector<Factors> axes;
    for (const json& entry : list) {
      Factors& factors = axes.emplace_back();
      if (entry.is_array()) {
        for (const json& one : entry) factors.push_back(factor(one));
      } else if (!entry.is_null()) {
        const int axis = mesh_axis(entry);
        factors.push_back({axis, mesh_.axes[axis].size});
      }
      if (std::ranges::count(factors, Factor()) > 1)
        fail(ErrorKind::invalid, "one of its axes has null twice; keep one");
    }
    return axes;
  }

 private:
  Factor factor(const json& value) {
    if (value.is_null()) return {};
    if (!value.is_number()) {
      const int axis = mesh_axis(value);
      return {axis, mesh_.axes[axis].size};
    }
    if (!value.is_number_unsigned() || value < 1 || value > kLargestFactor)
      fail(ErrorKind::invalid, "it has the factor {}, which must be a whole number from 1 to {}", value.dump(),
           kLargestFactor);
    return {.size = value.get<int64_t>()};
  }

  const Mesh& mesh_;
  std::set<int> seen_;
};

// `other_field` is what the long form may have beside its axes.
WrittenLayout read_layout(const json& value, const Mesh& mesh, const std::string& other_field) {
  AxisReader reader(mesh);
  if (value.is_array()) return {.axes = reader.axes(value)};
  if (!value.is_object() || !value.contains("axes"))
    fail(ErrorKind::invalid, "it must be a list with an entry for each axis, as in [null, \"model\"]");
  require_only(value, {"axes", other_field});
  WrittenLayout layout = {.axes = reader.axes(list_in(value, "axes")), .summed = reader.axes(list_in(value, "summed"))};
  for (const json& name : list_in(value, "partial")) layout.partial.push_back(reader.mesh_axis(name));
  std::ranges::sort(layout.partial);
  return layout;
}

WrittenLayouts read_layouts(const json& file, const char* field, const Mesh& mesh, const std::string& other_field) {
  if (!file[field].is_object()) fail(ErrorKind::invalid, "its '{}' must be an object, from names to layouts", field);
  WrittenLayouts layouts;
  for (const auto& [name, value] : file[field].items()) {
    try {
      layouts[name] = read_layout(value, mesh, other_field);
    } catch (const Error& error) {
      fail(error.kind(), "the layout of {}: {}", quote(name), error.what());
    }
  }
  return layouts;
}

// What the plan says nothing of splits the batch, but for the one axis that `auto` takes.
std::set<int> default_batch(const Plan& plan, const Mesh& mesh) {
  std::set<int> batch;
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(mesh.axes); ++axis) {
    if (mesh.axes[axis].is_stages) continue;
    axes.push_back(axis);
    const auto names = [&](const auto& entry) { return entry.second.names(axis); };
    if (std::ranges::none_of(plan.tensors, names) && (!plan.nodes || std::ranges::none_of(*plan.nodes, names)))
      batch.insert(axis);
  }
  const auto suits_blocks = [&](int axis) {
    return std::tuple(mesh.axes[axis].name == "model", mesh.axes[axis].name != "data", axis);
  };
  if (plan.is_auto && !axes.empty()) batch.erase(std::ranges::max(axes, {}, suits_blocks));
  return batch;
}

Plan read_plan(const json& file, const Mesh& mesh) {
  if (!file.is_object())
    fail(ErrorKind::invalid, "it must be a JSON object, as in {}", R"({"tensors": {"w": [null, "model"]}})");
  require_only(file, {"tensors", "auto", "batch", "nodes", "mesh", "groups"});
  if (file.contains("mesh") && file["mesh"] != to_string(mesh)) {
    fail(ErrorKind::invalid,
         "it was exported for the mesh {}, and this one is {}; to use it here, remove its 'mesh' and 'groups'",
         file["mesh"].is_string() ? quote(file["mesh"].get<std::string>()) : "of another form", quote(to_string(mesh)));
  }
  if (file.contains("groups") && file["groups"] != groups_of(mesh))
    fail(ErrorKind::invalid, "its 'groups' are not those of the mesh {}, which they follow from; remove them",
         to_string(mesh));
  if (file.contains("auto") && !file["auto"].is_boolean()) fail(ErrorKind::invalid, "its 'auto' must be true or false");

  Plan plan = {.is_auto = file.value("auto", false)};
  if (file.contains("tensors")) plan.tensors = read_layouts(file, "tensors", mesh, "partial");
  if (file.contains("nodes")) plan.nodes = read_layouts(file, "nodes", mesh, "summed");
  if (plan.is_auto && plan.nodes)
    fail(ErrorKind::invalid, "it has both 'auto' and 'nodes', which is what 'auto' chooses; keep one");
  AxisReader reader(mesh);
  for (const json& name : list_in(file, "batch")) plan.batch.insert(reader.mesh_axis(name));
  if (!file.contains("batch")) plan.batch = default_batch(plan, mesh);
  if (plan.is_auto && std::ssize(plan.batch) == std::ranges::count(mesh.axes, false, &MeshAxis::is_stages))
    fail(ErrorKind::invalid, "its 'batch' has every mesh axis, which leaves none for 'auto'; take one out of it");
  return plan;
}

json axes_json(const std::vector<Factors>& axes, const Mesh& mesh) {
  json list = json::array();
  for (const Factors& factors : axes) {
    json& entry = list.emplace_back();
    for (const auto& [mesh_axis, size] : factors)
      entry.push_back(mesh_axis >= 0 ? json(mesh.axes[mesh_axis].name) : size > 0 ? json(size) : json());
    if (factors.size() == 1 && factors[0].mesh_axis >= 0) entry = mesh.axes[factors[0].mesh_axis].name;
  }
  return list;
}

std::string layouts_json(const WrittenLayouts& layouts, const Mesh& mesh) {
  std::vector<std::string> lines;
  for (const auto& [name, layout] : layouts) {
    json value = {{"axes", axes_json(layout.axes, mesh)}};
    if (!layout.summed.empty()) value["summed"] = axes_json(layout.summed, mesh);
    for (const int axis : layout.partial) value["partial"].push_back(mesh.axes[axis].name);
    lines.push_back(fmt::format("\n    {}: {}", json(name).dump(), (value.size() == 1 ? value["axes"] : value).dump()));
  }
  return fmt::format("{{{}{}}}", fmt::join(lines, ","), lines.empty() ? "" : "\n  ");
}

}  // namespace

Plan parse_plan(const std::string& text, const Mesh& mesh) {
  try {
    if (text == "auto") return read_plan({{"auto", true}}, mesh);
    return read_plan(text.empty() ? json::object() : json::parse(text, nullptr, false), mesh);
  } catch (const Error& error) {
    fail(error.kind(), "--sharding: {}", error.what());
  }
}

std::string to_json(const Plan& plan, const Mesh& mesh) {
  json batch = json::array();
  for (const int axis : plan.batch) batch.push_back(mesh.axes[axis].name);
  return fmt::format(
      "{{\n  \"mesh\": {},\n  \"groups\": {},\n  \"batch\": {},\n  \"tensors\": {},\n  \"nodes\": {}\n}}\n",
      json(to_string(mesh)).dump(), groups_of(mesh).dump(), batch.dump(), layouts_json(plan.tensors, mesh),
      layouts_json(plan.nodes.value_or(WrittenLayouts()), mesh));
}

}  // namespace preheat::parallel
