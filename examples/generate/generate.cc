// Greedy decoding with a key-value cache that stays in the Context. It takes and prints token numbers, and generate.py
// turns them from and into text.
#include <preheat/preheat.h>

#include <algorithm>
#include <iostream>

namespace {

// The cache holds every token before `fresh`, so only those go in. The mask covers them all.
int64_t next_token(preheat::Context& context, const std::vector<int64_t>& fresh, int64_t total) {
  const std::vector<int64_t> mask(total, 1);
  const preheat::TensorView inputs[] = {{"input_ids", preheat::DType::i64, {1, std::ssize(fresh)}, fresh.data()},
                                        {"attention_mask", preheat::DType::i64, {1, total}, mask.data()}};
  const preheat::TensorView& logits = context.run(inputs)[0];
  const int64_t vocabulary = logits.shape[2];
  const float* last = static_cast<const float*>(logits.data) + (logits.shape[1] - 1) * vocabulary;
  return std::max_element(last, last + vocabulary) - last;
}

void generate(const preheat::Model& model, int64_t count, int64_t stop, std::vector<int64_t> fresh) {
  preheat::Context context(model);
  for (int64_t total = std::ssize(fresh); count-- > 0; ++total) {
    fresh = {next_token(context, fresh, total)};
    std::cout << fresh[0] << '\n' << std::flush;
    if (fresh[0] == stop) return;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 6) {
    std::cerr << "usage: generate TAG TARGET COUNT STOP_TOKEN PROMPT_TOKEN...\n";
    return 2;
  }
  try {
    std::vector<int64_t> prompt;
    for (int i = 5; i < argc; ++i) prompt.push_back(std::stoll(argv[i]));
    generate(preheat::Model::load(argv[1], {.target = argv[2]}), std::stoll(argv[3]), std::stoll(argv[4]), prompt);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
