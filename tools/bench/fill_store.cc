// For the store's benchmark: adds copies of a stored variant, each as if of another model with other weights.
//
//   fill_store STORE REF FIRST COUNT fill      writes their files straight into place, with no sync
//   fill_store STORE REF FIRST COUNT publish   publishes them as a build does, and prints each one's milliseconds
#include <chrono>
#include <cstdio>

#include "base/error.h"
#include "cache/image.h"
#include "cache/lookup.h"
#include "cache/manifest.h"
#include "cache/publish.h"
#include "manage/gc.h"
#include "serialize/format.h"

namespace preheat {
namespace {

struct Copy {
  pb::Variant variant;
  pb::Program program;
  std::string weights;
};

Copy make_copy(const StoredVariant& original, const ProgramImage& image, int64_t number) {
  Copy copy = {.program = image.program, .weights = std::string(image.weight_packs.at(0).view)};
  const std::string digits = fmt::format("{:012}", number);
  copy.weights.replace(0, digits.size(), digits);
  *copy.program.mutable_weight_packs(0) = describe_blob(copy.weights);
  *copy.variant.mutable_request() = original.variant.request();
  copy.variant.mutable_request()->set_model(sha256(digits));
  return copy;
}

void fill(const Store& store, Copy copy) {
  const auto put = [&](const std::string& path, std::string_view bytes) {
    StoreWriter(store).create(path, FileSystem::Mode::truncate)->append(bytes);
  };
  const auto put_by_digest = [&](Area area, std::string_view bytes) {
    pb::Blob blob = describe_blob(bytes);
    put(store.path_of(area, blob.sha256()), bytes);
    return blob;
  };
  pb::Variant& variant = copy.variant;
  variant.set_format_version(kStoreFormat);
  variant.set_key(key_of(variant.request()));
  *variant.add_programs() = put_by_digest(Area::blobs, encode_program(copy.program));
  *variant.add_parts() = copy.program.code();
  *variant.add_parts() = put_by_digest(Area::blobs, copy.weights);
  pb::Entry entry;
  entry.set_variant(put_by_digest(Area::variants, variant.SerializeAsString()).sha256());
  put(store.entry_path(variant.request().model(), variant.key()), encode_record(entry));
  put_by_digest(Area::manifests, encode_manifest(std::vector<StoredVariant>{{entry.variant(), variant}}));
}

void publish(const Cache& cache, const Copy& copy, const ProgramImage& image) {
  std::vector<StoredVariant> variants;
  {
    Transaction transaction(cache.writable());
    transaction.add_blob(image.code.view);
    transaction.append_to_pack(copy.weights);
    transaction.finish_pack();
    variants.push_back(publish_variant(transaction, copy.program, copy.variant, {}));
  }
  publish_set(cache.writable(), variants);
  keep_size_limit(cache, variants, [](const std::string& message) { fail(ErrorKind::failed, "{}", message); });
}

void run(const std::vector<std::string>& words) {
  if (words.size() != 5) fail(ErrorKind::invalid, "usage: fill_store STORE REF FIRST COUNT fill|publish");
  const Cache cache(read_settings({{"cache", {words[0]}}}));
  const StoredVariant original = find_candidates(cache, words[1]).variants.at(0);
  const ProgramImage image = read_image(original);
  const int64_t first = std::stoll(words[2]);
  for (int64_t number = first; number < first + std::stoll(words[3]); ++number) {
    const Copy copy = make_copy(original, image, number);
    if (words[4] == "fill") {
      fill(cache.writable(), copy);
      continue;
    }
    const auto start = std::chrono::steady_clock::now();
    publish(cache, copy, image);
    fmt::print("{}\n", std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
}

}  // namespace
}  // namespace preheat

int main(int argc, char** argv) {
  try {
    preheat::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fill_store: %s\n", error.what());
    return 1;
  }
}
