// The store's read side: from a reference to a program that is ready to run. It takes no lock, opens no database and
// works on a read-only store. The three steps are apart so that a caller can time them:
//
//   const Candidates candidates = find_candidates(store, reference);
//   const StoredVariant& chosen = choose_variant(candidates, query);
//   ProgramImage image = read_image(store, chosen.variant);
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cache/request.h"
#include "cache/store.h"
#include "serialize/image.h"

namespace preheat {

// The variants that a reference stands for.
struct Candidates {
  std::string reference;
  bool is_model = false;  // an .onnx file, as opposed to a tag or a digest
  std::string manifest;   // where the reference leads to one
  std::vector<StoredVariant> variants;
  std::string damage;  // what was wrong with an entry of the model that had to be skipped
};

// A name that ends in .onnx is a model. Any other is tried as a tag, as a digest or its prefix, then as a model.
// Throws ErrorKind::miss if it is none of these.
Candidates find_candidates(const Store& store, const std::string& reference);

struct Query {
  TargetChoice target;
  // Each of its dims must be covered, unless the inputs give that dim a size.
  ProgramOptions options;
  // The call that the program must accept, where it is known.
  std::span<const TensorView> inputs;
  // The GPU's compute capability (90 for 9.0), or nothing if there is no GPU; it throws if there is an unusable one.
  // Called only when the answer matters.
  std::function<std::optional<int>()> probe_gpu;
};

// The best variant that fits the query and runs here. Otherwise it throws ErrorKind::miss, naming the fields in which
// the nearest one differs.
const StoredVariant& choose_variant(const Candidates& candidates, const Query& query);

// Those that have the options that the query gives, whether or not they run here.
std::vector<StoredVariant> filter_variants(const Candidates& candidates, const Query& query);

// Which weight packs are checked against their checksums. The program and the code always are.
enum class Verify {
  code,     // none
  changed,  // those whose files the memo does not vouch for
  all,
};

// A missing blob is ErrorKind::miss, and a damaged one ErrorKind::corrupt.
pb::Program read_program(const Store& store, const pb::Variant& variant);
// Every blob is open on return, so removing them from the store does no harm. It notes the variant's use.
ProgramImage read_image(const Store& store, const pb::Variant& variant, Verify verify = Verify::changed);

// Whether the store has the blob, undamaged.
bool has_intact_blob(const Store& store, const pb::Blob& blob);

}  // namespace preheat
