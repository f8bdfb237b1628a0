#include "operations.h"

#include "base/error.h"
#include "cache/model_files.h"
#include "cache/package.h"
#include "cache/tags.h"
#include "manage/check.h"
#include "manage/gc.h"
#include "manage/remove.h"

namespace preheat {
namespace {

constexpr int kModels = 3;
const std::string kPackage = "/models/release.heat";

// Nothing for a miss or for damage, which check_store() reports.
template <typename Read>
std::string unless_missing(Read read) {
  try {
    return read();
  } catch (const Error& error) {
    if (!reason_of(error)) throw;
    return "";
  }
}

std::string load_each(const Cache& cache, const std::string& reference) {
  std::set<std::string> samples;
  for (const StoredVariant& stored : find_candidates(cache, reference).variants) {
    read_image(stored, Verify::all);
    samples.insert(describe(sample_of(stored)));
  }
  std::string text;
  for (const std::string& sample : samples) text += (text.empty() ? "" : ", ") + sample;
  return text;
}

// The tag "live" was on model 0 and is on model 1, which was used last.
void fill(Machine& machine) {
  machine.build({{0, false}}, {.tag = "live"});
  machine.files.clock += kHour;
  machine.build({{1, false}, {1, true}}, {.tag = "live"});
}

void fill_and_pin(Machine& machine) {
  fill(machine);
  machine.build({{2, false}}, {.pin = true});
  machine.files.clock += kHour;
}

void fill_with_package(Machine& machine) {
  fill(machine);
  machine.settings.cache = "/elsewhere";
  write_package(kPackage, std::vector{machine.publish({2, false}), machine.publish({2, true})}, {}, machine.files);
  remove_tree(machine.files, machine.settings.cache);
  machine.settings.cache = kStoreFolder;
}

// A flipped byte under a tag and a pin, and a lost entry.
void fill_and_damage(Machine& machine) {
  fill(machine);
  const std::vector<StoredVariant> tagged = machine.select("live");
  publish_set(machine.store(), tagged, {.pin = true});
  machine.files.flip_byte_unseen(machine.store().path_of(Area::blobs, tagged[0].variant.parts(2).sha256()));
  const pb::Variant other = machine.select(model_path(0))[0].variant;
  machine.files.remove(machine.store().entry_path(other.request().model(), other.key()));
}

void set(Machine& machine, const std::string& reference, const SetOptions& options) {
  publish_set(machine.store(), machine.select(reference), options);
}

View gone(const std::vector<std::string>& samples, View changes = {}) {
  for (const std::string& sample : samples) changes["model " + sample] = changes["variant " + sample] = "";
  return changes;
}

View added(const std::vector<std::string>& samples, View changes = {}) {
  for (const std::string& sample : samples) {
    changes["model " + sample] = "hits";
    changes["variant " + sample] = "stored";
  }
  return changes;
}

std::string value_in(const View& view, const std::string& name) { return view.contains(name) ? view.at(name) : ""; }

void require_either(const View& seen, const View& one, const View& other) {
  for (const View* view : {&seen, &one, &other}) {
    for (const auto& [name, unused] : *view) {
      const std::string value = value_in(seen, name);
      if (value == value_in(one, name) || value == value_in(other, name)) continue;
      throw std::logic_error(fmt::format("{} is '{}', not '{}'", name, value, value_in(other, name)));
    }
  }
}

void require_no_damage_but(Machine& machine, const std::set<std::string>& known) {
  for (const std::string& path : machine.damaged_paths()) {
    if (!known.contains(path)) throw std::logic_error(path + " is damaged");
  }
}

}  // namespace

View view_of(Machine& machine) {
  View view;
  const Catalogue catalogue = read_catalogue(machine.store());
  for (const auto& [digest, listed] : catalogue.variants) {
    const Sample sample = sample_of(listed.stored);
    view["variant " + describe(sample)] = "stored";
    view["pin " + describe(sample)] = listed.pinned ? "pinned" : "";
    view["model " + describe(sample)] = unless_missing(
        [&] { return machine.load(model_path(sample.model), query_for(sample)) == sample ? "hits" : "is wrong"; });
  }
  for (const auto& [name, manifest] : catalogue.tags) {
    const std::string samples = unless_missing([&] { return load_each(machine.cache(), name); });
    view["tag " + name] = samples.empty() ? "broken" : samples;
  }
  if (machine.files.status(kPackage)) view["package"] = load_each(machine.cache(), kPackage);
  std::erase_if(view, [](const auto& fact) { return fact.second.empty(); });
  return view;
}

const std::vector<Operation>& all_operations() {
  static const std::vector<Operation> operations = {
      {"first_publish", [](Machine&) {}, [](Machine& machine) { machine.publish({1, false}); }, added({"1 cpu"})},
      {"build", fill, [](Machine& machine) { machine.build({{0, true}}, {.tag = "live"}); },
       added({"0 gpu"}, {{"tag live", "0 gpu"}})},
      {"tag", fill, [](Machine& machine) { set(machine, model_path(0), {.tag = "live"}); }, {{"tag live", "0 cpu"}}},
      {.name = "rollback",
       .prepare = fill,
       .run = [](Machine& machine) { roll_back_tag(machine.store(), "live"); },
       .changes = {{"tag live", "0 cpu"}},
       .is_repeatable = false,
       .is_durable_when_repeated = false},
      {.name = "delete_tag",
       .prepare = fill,
       .run = [](Machine& machine) { delete_tag(machine.store(), "live"); },
       .changes = {{"tag live", ""}},
       .is_repeatable = false,
       .is_durable_when_repeated = false,
       .removes = true},
      {"pin", fill, [](Machine& machine) { set(machine, model_path(0), {.pin = true}); }, {{"pin 0 cpu", "pinned"}}},
      {.name = "unpin",
       .prepare = fill_and_pin,
       .run = [](Machine& machine) { unpin(machine.store(), machine.select(model_path(2))[0].digest); },
       .changes = {{"pin 2 cpu", ""}},
       .removes = true},
      {"import", fill_with_package, [](Machine& machine) { set(machine, kPackage, {.tag = "new", .copy = true}); },
       added({"2 cpu", "2 gpu"}, {{"tag new", "2 cpu, 2 gpu"}})},
      {"write_package",
       fill_with_package,
       [](Machine& machine) { write_package(kPackage, machine.select(model_path(0)), {}, machine.files); },
       {{"package", "0 cpu"}}},
      {.name = "gc",
       .prepare = fill_and_pin,
       .run = [](Machine& machine) { collect_garbage(machine.store(), {.max_age = 60}); },
       .changes = gone({"0 cpu", "1 cpu", "1 gpu"}, {{"tag live", ""}}),
       .removes = true},
      {.name = "rm",
       .prepare = fill,
       .run =
           [](Machine& machine) {
             const ModelFiles model(Memo::none(machine.files), model_path(0));
             remove_from(machine.store(), {.models = {model.digest()}});
           },
       .changes = gone({"0 cpu"}),
       .removes = true},
      {.name = "repair",
       .prepare = fill_and_damage,
       .run = [](Machine& machine) { repair_store(machine.store(), check_store(machine.store(), {}), {}); },
       .changes = gone({"1 cpu", "1 gpu"}, added({"0 cpu"}, {{"tag live", ""}, {"pin 1 cpu", ""}, {"pin 1 gpu", ""}})),
       .is_durable_when_repeated = false,
       .removes = true},
  };
  return operations;
}

Trial::Trial(const Operation& operation) : operation_(operation), start_(kModels) {
  start_.settings.verify = Verify::all;
  operation.prepare(start_);
  start_.files.sync_everything();
  Machine copy(start_);
  after_ = before_ = view_of(copy);
  damage_before_ = copy.damaged_paths();
  for (const auto& [name, value] : operation.changes) after_[name] = value;
  std::erase_if(after_, [](const auto& fact) { return fact.second.empty(); });
}

bool Trial::is_new(std::string_view check, const Machine& machine) {
  return checked_.insert(machine.fingerprint().append(check)).second;
}

void Trial::check_sound(const Machine& machine) {
  if (!is_new("sound", machine)) return;
  Machine copy(machine);
  require_no_damage_but(copy, damage_before_);
  require_either(view_of(copy), before_, after_);
}

void Trial::check_done(const Machine& machine) {
  if (!is_new("done", machine)) return;
  Machine copy(machine);
  require_no_damage_but(copy, {});
  require_either(view_of(copy), after_, after_);
}

void Trial::run_again(Machine& machine) const {
  if (operation_.is_repeatable || view_of(machine) == before_) operation_.run(machine);
}

void Trial::check_recovers(const Machine& machine) {
  if (!is_new("recovers", machine)) return;
  check_sound(machine);
  Machine copy(machine);
  run_again(copy);
  check_done(copy);
  {
    const Transaction next_write(copy.store());
  }
  for (const auto& [path, data] : copy.files.contents()) {
    if (is_temporary(path)) throw std::logic_error(path + " is left");
  }
}

}  // namespace preheat
