// Times a decoder's steps for bench.py, with its cache kept in the Context. After a prompt, each further token is one
// step. It prints their milliseconds as a JSON array, and saves the last step's logits as bare floats.
#include <preheat/preheat.h>

#include <chrono>
#include <fstream>
#include <iostream>

namespace {

const preheat::TensorView& run(preheat::Context& context, std::span<const int64_t> fresh,
                               std::span<const int64_t> mask) {
  const preheat::TensorView inputs[] = {{"input_ids", preheat::DType::i64, {1, std::ssize(fresh)}, fresh.data()},
                                        {"attention_mask", preheat::DType::i64, {1, std::ssize(mask)}, mask.data()}};
  return context.run(inputs)[0];
}

void time_steps(preheat::Context& context, std::span<const int64_t> tokens, size_t prompt, const char* logits_file) {
  const std::vector<int64_t> ones(tokens.size(), 1);
  const preheat::TensorView* logits = &run(context, tokens.first(prompt), std::span(ones).first(prompt));
  std::string times;
  for (size_t at = prompt; at < tokens.size(); ++at) {
    const auto start = std::chrono::steady_clock::now();
    logits = &run(context, tokens.subspan(at, 1), std::span(ones).first(at + 1));
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    times += (times.empty() ? "" : ",") + std::to_string(time.count());
  }
  std::ofstream(logits_file, std::ios::binary)
      .write(static_cast<const char*>(logits->data), logits->shape.back() * std::streamsize{sizeof(float)});
  std::cout << '[' << times << "]\n";
}

}  // namespace

int main(int argc, char** argv) {
  try {
    std::vector<int64_t> tokens;
    for (int i = 7; i < argc; ++i) tokens.push_back(std::stoll(argv[i]));
    if (tokens.empty() || std::stoul(argv[6]) >= tokens.size()) {
      std::cerr << "usage: decode_steps TAG STORE TARGET THREADS LOGITS_FILE PROMPT_LENGTH TOKEN...\n";
      return 2;
    }
    preheat::Context context(preheat::Model::load(argv[1], {.cache = argv[2], .target = argv[3]}),
                             {.threads = std::stoi(argv[4])});
    time_steps(context, tokens, std::stoul(argv[6]), argv[5]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
