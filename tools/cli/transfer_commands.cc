// push and pull.
#include <algorithm>

#include "base/error.h"
#include "base/launcher.h"
#include "cache/image.h"
#include "cli/building.h"
#include "cli/listing.h"
#include "cli/lock_file.h"
#include "cli/options.h"
#include "cli/remotes.h"
#include "cli/signals.h"
#include "cli/stores.h"
#include "cli/text.h"
#include "cuda/gpu.h"
#include "manage/gc.h"
#include "remote/pull.h"

namespace preheat::cli {
namespace {

// With no tag, a reference that is a tag keeps its name.
using Move = std::function<Transfer(const std::string& reference, const std::optional<std::string>& tag)>;

// A tag that has nothing for this machine holds up none of the others.
void move_locked(const Arguments& arguments, const RemoteStore& remote, std::string_view verb, const Move& move) {
  Json tags = Json::array();
  std::vector<std::string> misses;
  for (const auto& [tag, manifest] : read_lock_files(arguments.files, arguments.reference)) {
    try {
      const Transfer transfer = move(manifest, tag);
      arguments.json ? tags.append(transfer_json(transfer)) : print_transfer(verb, transfer);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::miss) fail(error.kind(), "the tag {}: {}", quote(tag), error.what());
      misses.push_back(fmt::format("the tag {}: {}", quote(tag), error.what()));
    }
  }
  if (arguments.json) Json::object({{"remote", remote.files().name()}, {"tags", tags}}).print();
  if (!misses.empty()) throw ReportedError(ErrorKind::miss, join(misses, "\n  "));
}

void move_all(const Arguments& arguments, const RemoteStore& remote, std::string_view verb, const Move& move) {
  if (!arguments.files.empty()) return move_locked(arguments, remote, verb, move);
  if (arguments.reference.empty()) fail(ErrorKind::invalid, "give a tag, a digest or an .onnx file, or -f FILE.lock");
  if (arguments.tag) require_tag_name(*arguments.tag);
  const Transfer transfer = move(arguments.reference, arguments.tag);
  if (!arguments.json) return print_transfer(verb, transfer);
  Json json = transfer_json(transfer);
  json.set("remote", remote.files().name());
  json.print();
}

// As it is, so that its digest and its signatures hold, though this store may have only some of its variants.
std::string encoded_manifest(const Cache& cache, const std::string& digest) {
  for (const Store& store : cache.stores()) {
    if (const std::optional<pb::Manifest> manifest = store.read_manifest(digest)) return manifest->SerializeAsString();
  }
  return "";
}

std::vector<StoredVariant> keep_runnable(std::vector<StoredVariant> variants, const std::string& reference) {
  const std::string built_for = list_targets(variants);
  const auto is_for_gpu = [](const StoredVariant& stored) {
    return stored.variant.request().target().starts_with("cuda:");
  };
  const std::optional<Gpu> gpu = std::ranges::any_of(variants, is_for_gpu) ? find_gpu(0) : std::nullopt;
  const Target cpu = {.level = host_cpu_level()};
  const Target best = gpu ? Target{.device = DeviceKind::cuda, .sm = gpu->sm} : cpu;
  std::erase_if(variants, [&](const StoredVariant& stored) {
    const std::string& target = stored.variant.request().target();
    return !runs_on(target, cpu) && !runs_on(target, best);
  });
  if (gpu && !variants.empty() && std::ranges::none_of(variants, is_for_gpu)) {
    print_warning(fmt::format(
        "{} is built for {}, and this machine's GPU is {}, so it will run on the CPU; build it for that GPU",
        quote(reference), built_for, to_string(best)));
  }
  if (!variants.empty()) return variants;
  throw Miss(MissCause::incompatible,
             fmt::format("{} is built for {}, and this machine is {}; to pull for another, give --target or --all",
                         quote(reference), built_for, to_string(best)));
}

// A process of a job that has as many ranks as the variant needs only its own.
ChooseRanks ranks_to_pull(const Arguments& arguments) {
  const std::optional<JobPlace> place = arguments.all ? std::nullopt : launched_place();
  return [place](const StoredVariant& stored) {
    const bool is_its_job = place && place->ranks == stored.variant.programs_size();
    return is_its_job ? std::vector{place->rank} : all_ranks(stored.variant);
  };
}

}  // namespace

void push_command(const Arguments& arguments, Phases& /*phases*/) {
  const Cache cache = open_cache(arguments);
  const RemoteStore remote = open_remote_store(cache.settings());
  move_all(arguments, remote, "Pushed", [&](const std::string& reference, const std::optional<std::string>& tag) {
    const Candidates candidates = find_candidates(cache, reference);
    const bool is_whole = !candidates.manifest.empty() && !has_program_options(arguments);
    return push_variants(cache, remote, select_variants(cache, candidates, arguments),
                         {.manifest = is_whole ? encoded_manifest(cache, candidates.manifest) : "",
                          .tag = tag.value_or(candidates.is_tag ? reference : ""),
                          .repair = arguments.repair});
  });
}

void pull_command(const Arguments& arguments, Phases& /*phases*/) {
  const Cache cache = open_cache(arguments);
  const RemoteStore remote = open_remote_store(cache.settings());
  writable_store(cache);
  move_all(arguments, remote, "Pulled", [&](const std::string& reference, const std::optional<std::string>& tag) {
    const RemoteCandidates found = find_on_remote(cache, remote, reference);
    std::vector<StoredVariant> variants = select_among(found.candidates, arguments, remote.described());
    if (!arguments.all && arguments.targets.empty()) variants = keep_runnable(std::move(variants), reference);
    const std::string name = tag.value_or(found.candidates.is_tag ? reference : "");
    if (!name.empty()) check_new_tag(cache, name);
    Pulled pulled;
    write_to_store(cache, [&] {
      const InterruptGuard guard;
      TerminalObserver observer;
      pulled = pull(cache, remote, found, variants, name, progress_to(observer), ranks_to_pull(arguments));
    });
    keep_size_limit(cache, pulled.variants, print_warning);
    return Transfer{name, pulled.manifest, pulled.variants, pulled.transferred, "from " + remote.described()};
  });
}

}  // namespace preheat::cli
