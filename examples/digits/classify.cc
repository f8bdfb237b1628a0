// Loads the digit classifier from the store and shows what it reads in some pictures:
//
//   classify digits examples/digits/samples.txt
#include <preheat/preheat.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <string_view>

namespace {

constexpr int kSide = 14;
constexpr int kDigits = 10;
constexpr int kPicturesAcross = 5;
constexpr std::string_view kShades = " .+#";  // from paper to ink

// Each picture is kSide lines of text.
std::vector<std::string> read_rows(const char* path) {
  std::ifstream file(path);
  std::vector<std::string> rows;
  for (std::string row; std::getline(file, row); rows.push_back(row)) row.resize(kSide, ' ');
  return rows;
}

std::vector<float> to_pixels(const std::vector<std::string>& rows) {
  std::vector<float> pixels;
  for (const std::string& row : rows) {
    for (const char shade : row) {
      constexpr size_t kInk = kShades.size() - 1;
      pixels.push_back(static_cast<float>(std::min(kShades.find(shade), kInk)) / kInk);
    }
  }
  return pixels;
}

void show(const std::vector<std::string>& rows, const float* probabilities, int64_t first, int64_t end) {
  for (int row = 0; row < kSide; ++row) {
    for (int64_t i = first; i < end; ++i) std::printf("%s ", rows[i * kSide + row].c_str());
    std::puts("");
  }
  for (int64_t i = first; i < end; ++i) {
    const float* scores = probabilities + i * kDigits;
    const float* best = std::max_element(scores, scores + kDigits);
    std::printf("  %td (%5.1f%%)   ", best - scores, *best * 100);
  }
  std::puts("");
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> rows = argc == 3 ? read_rows(argv[2]) : std::vector<std::string>();
  const int64_t count = std::ssize(rows) / kSide;
  if (count == 0) {
    std::fprintf(stderr, "usage: classify MODEL PICTURES.txt, with %d lines for each picture\n", kSide);
    return 2;
  }
  const std::vector<float> pixels = to_pixels(rows);

  const preheat::Model model = preheat::Model::load(argv[1], {.target = "cpu"});
  preheat::Context context(model);
  const preheat::TensorView image{"image", preheat::DType::f32, {count, 1, kSide, kSide}, pixels.data()};
  const auto* probabilities = static_cast<const float*>(context.run({&image, 1})[0].data);

  for (int64_t first = 0; first < count; first += kPicturesAcross) {
    show(rows, probabilities, first, std::min(first + kPicturesAcross, count));
  }
  return 0;
} catch (const preheat::Error& error) {
  std::fprintf(stderr, "classify: %s\n", error.what());
  return static_cast<int>(error.kind());
}
