// TfIdfVectorizer on integer tokens. Every n-gram of the pool is compared with every place in the text.
#include <algorithm>

#include "onnx/operators.h"

namespace preheat::importer {
namespace {

constexpr int64_t kMostFeatures = int64_t{1} << 24;

Tensor table_of(Builder& builder, const Shape& shape, std::span<const int64_t> values) {
  return from_exprs(builder, shape, std::vector<Expr>(values.begin(), values.end()));
}

// [rows, grams]: how often each row of `grams` occurs in each row of `text`, with up to `most_skipped` tokens between
// each two of its own.
Tensor count_occurrences(Tensor text, Tensor grams, int64_t most_skipped) {
  const Expr length = grams.size(1);
  const int64_t spacings = length == 1 ? 1 : std::min(most_skipped, bounds(text.size(1)).high) + 1;
  const Shape shape = {text.size(0), grams.size(0), spacings, text.size(1)};
  const std::vector<Expr> at = axis_vars(shape);
  const auto position = [&](const Expr& token) { return at[3] + token * (at[2] + 1); };
  Tensor matches = iota(text.builder(), shape, position(length - 1)) < iota(text.builder(), shape, text.size(1));
  for (Expr token = 0; token != length; token += 1) {
    const Tensor found = text.view(shape, {at[0], position(token)}, {text.size(1) - 1 - position(token)});
    matches = matches & equal(found, grams.view(shape, {at[1], token}));
  }
  return matches.cast(DType::f32).reduce(Op::add, {2, 3}, false);
}

// [rows, grams + 1], in the order of the pool. The last column is 0.
Tensor count_pool(Call& call, Tensor text) {
  const std::vector<int64_t> pool = call.ints_attribute("pool_int64s");
  std::vector<int64_t> starts = call.ints_attribute("ngram_counts");
  starts.push_back(std::ssize(pool));
  require(starts[0] >= 0 && std::ranges::is_sorted(starts), "its ngram_counts must be rising positions in its pool");
  const int64_t shortest = call.positive_attribute("min_gram_length");
  const int64_t longest = call.positive_attribute("max_gram_length");
  const int64_t most_skipped = call.int_attribute("max_skip_count");
  require(most_skipped >= 0, "its max_skip_count must not be negative");

  const auto zeros = [&](int64_t columns) { return iota(call.builder(), {text.size(0), columns}, 0, DType::f32); };
  std::vector<Tensor> counts;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const auto tokens = std::span(pool).subspan(starts[length - 1], starts[length] - starts[length - 1]);
    require(tokens.size() % length == 0, "its pool must hold whole n-grams");
    const int64_t grams = std::ssize(tokens) / length;
    if (grams == 0) continue;
    counts.push_back(length < shortest || length > longest
                         ? zeros(grams)
                         : count_occurrences(text, table_of(call.builder(), {grams, length}, tokens), most_skipped));
  }
  counts.push_back(zeros(1));
  return concatenate(counts, 1);
}

// For each feature, its n-gram's place in the pool, or the place after the last.
std::vector<int64_t> grams_of_features(const std::vector<int64_t>& features) {
  require(!features.empty() && std::ranges::min(features) >= 0, "its ngram_indexes must be positions in its output");
  if (std::ranges::max(features) >= kMostFeatures) unsupported(fmt::format("more than {} features", kMostFeatures));
  std::vector<int64_t> grams(std::ranges::max(features) + 1, std::ssize(features));
  for (int64_t gram = 0; gram < std::ssize(features); ++gram) {
    if (grams[features[gram]] < gram) unsupported("a position that occurs twice in ngram_indexes");
    grams[features[gram]] = gram;
  }
  return grams;
}

Tensor tf_idf_vectorizer(Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.input_of_rank(0, 1);
  require(x.rank() <= 2 && is_integer(x.dtype()), "its input must be integers with 1 or 2 axes");
  const Tensor counts = count_pool(call, (x.rank() == 1 ? x.reshape({1, x.size(0)}) : x).cast(DType::i64));
  const std::vector<int64_t> features = call.ints_attribute("ngram_indexes");
  require(counts.size(1) == std::ssize(features) + 1, "its ngram_indexes must have an entry for each n-gram");
  const std::vector<int64_t> grams = grams_of_features(features);
  const Shape shape = {counts.size(0), std::ssize(grams)};
  Tensor y = counts.gather(1, table_of(builder, {shape[1]}, grams).broadcast(shape), axis_vars(shape));

  const std::string mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = minimum(y, 1);
  std::vector<Scalar> weights;
  for (const double weight : call.floats_attribute("weights", std::vector<double>())) {
    weights.push_back(Scalar::from_real(weight));
  }
  // By feature, as ONNX Runtime and the reference implementation both take them.
  if (mode != "TF" && !weights.empty()) {
    require(weights.size() == grams.size(), "its weights must have an entry for each feature");
    y = y * constant(builder, Array::from_scalars(DType::f32, {std::ssize(weights)}, weights));
  }
  return x.rank() == 1 ? y.reshape({shape[1]}) : y;
}

constexpr Operator kTextOperators[] = {{"TfIdfVectorizer", tf_idf_vectorizer}};

}  // namespace

std::span<const Operator> text_operators() { return kTextOperators; }

}  // namespace preheat::importer
