// Feeds one of Preheat's readers changed copies of valid files, under the sanitizers. run.py is its front end.
//
//   fuzz TARGET FOLDER SEED COUNT LAST    tries COUNT changes of the files in FOLDER
//   fuzz TARGET FILE                      tries one file
//
// Each input is written to LAST before it is tried, so it is there however the process ends.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <vector>

#include "base/error.h"
#include "targets.h"

// No input here is large enough to deserve more memory.
extern "C" const char* __asan_default_options() {
  return "max_allocation_size_mb=600:hard_rss_limit_mb=2500:quarantine_size_mb=32:malloc_context_size=4:handle_abort=1";
}
extern "C" const char* __ubsan_default_options() { return "print_stacktrace=1"; }

namespace preheat::fuzz {
namespace {

// SIGALRM then ends the process. Unoptimised code under the sanitizers is some 50 times slower than a release.
constexpr unsigned kSecondsForOneInput = 60;
constexpr size_t kMostKept = 512;

std::string contents_of(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(ErrorKind::failed, "cannot read {}", quote(path.string()));
  return {std::istreambuf_iterator<char>(file), {}};
}

// In an allocation of exactly its size, where a read past the end is seen.
Bytes exact_copy(const std::string& input) {
  const auto copy = std::make_shared<const std::vector<char>>(input.begin(), input.end());
  return {{copy->data(), copy->size()}, copy};
}

bool is_text(std::string message) {
  std::erase(message, '\n');
  return printable(message) == message;
}

// Gives the refusal, or nothing if the input was accepted.
std::string try_input(const Target& target, const std::string& input) {
  alarm(kSecondsForOneInput);
  try {
    target.read(exact_copy(input));
    return "";
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid && error.kind() != ErrorKind::corrupt) throw;
    if (!is_text(error.what())) fail(ErrorKind::failed, "a message is not plain text: {}", error.what());
    return error.what();
  }
}

std::vector<std::string> read_seeds(const std::string& folder) {
  std::vector<std::filesystem::path> paths(std::filesystem::directory_iterator(folder), {});
  if (paths.empty()) fail(ErrorKind::failed, "{} has no files", quote(folder));
  std::ranges::sort(paths);
  std::vector<std::string> seeds;
  std::ranges::transform(paths, std::back_inserter(seeds), contents_of);
  return seeds;
}

// Accepted inputs are kept and changed again, so that changes pile up in files that still get deep.
void explore(const Target& target, const std::vector<std::string>& seeds, Random random, uint64_t count,
             const std::string& last) {
  std::vector<std::string> kept(kMostKept);
  uint64_t accepted = 0;
  for (uint64_t i = 0; i < count; ++i) {
    std::string& slot = kept[random.below(kept.size())];
    std::string input = slot.empty() || random.one_in(3) ? random.pick(seeds) : slot;
    do {
      const auto mutate = random.one_in(10) ? mutate_bytes : target.mutate;
      input = mutate(std::move(input), random.pick(seeds), random);
    } while (random.one_in(3));
    // Truncating instead would make some file systems write to the disk each time.
    std::filesystem::remove(last);
    std::ofstream(last, std::ios::binary) << input;
    if (!try_input(target, input).empty()) continue;
    ++accepted;
    slot = std::move(input);
  }
  std::filesystem::remove(last);
  fmt::print("{} accepted, {} refused\n", accepted, count - accepted);
}

void run(const std::vector<std::string>& words) {
  const auto target = std::ranges::find(targets(), words.empty() ? "" : words[0], &Target::name);
  if (target == targets().end() || (words.size() != 2 && words.size() != 5)) {
    fail(ErrorKind::invalid, "usage: fuzz TARGET FILE, or fuzz TARGET FOLDER SEED COUNT LAST");
  }
  if (words.size() == 5) {
    return explore(*target, read_seeds(words[1]), Random(std::stoull(words[2])), std::stoull(words[3]), words[4]);
  }
  const std::string refusal = try_input(*target, contents_of(words[1]));
  fmt::print("{}\n", refusal.empty() ? "accepted" : "refused: " + refusal);
}

}  // namespace
}  // namespace preheat::fuzz

int main(int argc, char** argv) {
  try {
    preheat::fuzz::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fuzz: %s\n", preheat::printable(error.what()).c_str());
    return 1;
  }
}
