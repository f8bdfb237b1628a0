#include "cache/counts.h"

#include <sstream>

#include "base/error.h"
#include "base/hash.h"
#include "cache/node.h"
#include "cache/request.h"
#include "cache/store_writer.h"

namespace preheat {
namespace {

// Each file is lines of "NAME AMOUNT". A full `log` becomes `old`, and is added to `totals` only when the next one is
// full, by when nobody is still appending to it.
constexpr uint64_t kFullLogBytes = 16 << 10;
constexpr const char* kFiles[] = {"/totals", "/old", "/log"};

using Amounts = std::map<std::string, uint64_t>;

struct Place {
  Store home;
  std::string folder;
};

Place in_store(const Store& store) { return {store, store.root() + "/counts"}; }

std::optional<Place> on_node(const Cache& cache) {
  const std::optional<Store> node = node_store(cache.files());
  if (!node) return std::nullopt;
  const std::string& folder = cache.settings().cache;
  if (node->folder() == folder) return in_store(*node);
  const std::string name = sha256(folder.empty() ? "" : cache.files().resolve(folder).value_or(folder));
  return Place{*node, node->root() + "/counts-of/" + abbreviate(name)};
}

// A store can be read-only at one time and writable at another.
std::vector<Place> all_places(const Cache& cache) {
  std::vector<Place> places;
  if (!cache.stores().empty() && cache.is_writable(cache.stores()[0])) places.push_back(in_store(cache.stores()[0]));
  const std::optional<Place> node = on_node(cache);
  if (node && (places.empty() || places[0].folder != node->folder)) places.push_back(*node);
  return places;
}

void add_file_to(Amounts& amounts, FileSystem& files, const std::string& path) {
  std::istringstream lines(unless_damaged([&] { return read_small_file(files, path); }).value_or(""));
  for (std::string line; std::getline(lines, line) && !lines.eof();) {
    const size_t space = line.find(' ');
    const auto amount =
        space == std::string::npos ? std::nullopt : parse_size(std::string_view(line).substr(space + 1));
    if (amount) amounts[line.substr(0, space)] += *amount;
  }
}

std::string to_lines(const Amounts& amounts) {
  std::string text;
  for (const auto& [name, amount] : amounts) text += fmt::format("{} {}\n", name, amount);
  return text;
}

void fold_log(const StoreWriter& writer, FileSystem& files, const std::string& folder) {
  const std::unique_ptr<File> lock = writer.create(folder + "/lock", FileSystem::Mode::keep);
  if (!lock->try_lock() || files.status(folder + "/log").value_or(FileStatus()).size < kFullLogBytes) return;
  Amounts totals;
  add_file_to(totals, files, folder + "/totals");
  add_file_to(totals, files, folder + "/old");
  writer.create(folder + "/new", FileSystem::Mode::truncate)->append(to_lines(totals));
  writer.rename(folder + "/log", folder + "/old");
  writer.rename(folder + "/new", folder + "/totals");
}

bool append_to(const Place& place, const Amounts& amounts) {
  bool appended = false;
  try {
    const StoreWriter writer(place.home);
    const std::unique_ptr<File> log = writer.create(place.folder + "/log", FileSystem::Mode::append);
    log->append(to_lines(amounts));
    appended = true;
    if (log->status().size >= kFullLogBytes) fold_log(writer, place.home.files(), place.folder);
  } catch (const Error&) {
    // No job fails for the sake of a count.
  }
  return appended;
}

// A look-up in a store that does not exist leaves no trace.
void count(const Cache& cache, const Amounts& amounts) {
  const Store store(cache.settings().cache, cache.files());
  const bool is_named = !store.folder().empty();
  if (is_named && keeps_node_files(store) && append_to(in_store(store), amounts)) return;
  try {
    if (!cache.is_in_use() && !(is_named && store.exists())) return;
    if (const std::optional<Place> place = on_node(cache)) append_to(*place, amounts);
  } catch (const Error&) {
    // As above.
  }
}

uint64_t build_milliseconds(const Store& store, const pb::Variant& variant) {
  try {
    return store.read_entry(variant.request().model(), variant.key()).value_or(pb::Entry()).build_milliseconds();
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace

void count_hit(const Cache& cache, const StoredVariant& stored) {
  const Store* store = stored.source->store();
  if (store == nullptr) return;  // a package is no hit in any store
  if (cache.is_writable(*store)) store->note_use(stored.digest);
  count(cache, {{"hit", 1}, {"saved_ms", build_milliseconds(*store, stored.variant)}});
}

void count_miss(const Cache& cache, const MissReason& reason) {
  Amounts amounts = {{std::string("miss.") + name_of(reason.cause), 1}};
  if (reason.cause == MissCause::changed) {
    for (const Difference& one : reason.differences) amounts["field." + one.field.substr(0, one.field.find(' '))] = 1;
  }
  count(cache, amounts);
}

void count_failed_write(const Cache& cache) { count(cache, {{"failed_write", 1}}); }

Counts read_counts(const Cache& cache) {
  Amounts amounts;
  for (const Place& place : all_places(cache)) {
    for (const char* name : kFiles) add_file_to(amounts, cache.files(), place.folder + name);
  }
  Counts counts = {amounts["hit"], amounts["saved_ms"], amounts["failed_write"]};
  for (const std::string cause : kMissCauseNames) counts.misses[cause] = amounts["miss." + cause];
  for (const auto& [name, amount] : amounts) {
    if (name.starts_with("field.")) counts.changed_fields[name.substr(name.find('.') + 1)] = amount;
  }
  return counts;
}

void reset_counts(const Cache& cache) {
  for (const Place& place : all_places(cache)) {
    for (const char* name : kFiles) {
      if (cache.files().status(place.folder + name)) remove_tree(cache.files(), place.folder + name);
    }
  }
}

}  // namespace preheat
