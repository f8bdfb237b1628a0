#include "nccl/mailbox.h"

#include <fmt/core.h>

#include <fstream>
#include <sstream>

namespace gpusim::nccl {

// It goes only when it is empty.
Mailbox::~Mailbox() {
  std::error_code ignored;
  std::filesystem::remove(folder_, ignored);
}

Mailbox::Name Mailbox::next(Channel channel, int from, int to, bool is_sent) {
  return folder_ /
         fmt::format("{}-{}-{}-{}", static_cast<int>(channel), from, to, counts_[{channel, from, to, is_sent}]++);
}

void Mailbox::post(const Name& name, const std::string& message) {
  const Name draft = name.string() + ".draft";
  std::error_code ignored;  // another rank may have left, and then nothing arrives
  std::filesystem::create_directory(name.parent_path(), ignored);
  std::ofstream(draft, std::ios::binary) << message;
  std::filesystem::rename(draft, name, ignored);
}

std::optional<std::string> Mailbox::take(const Name& name) {
  const std::ifstream file(name, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream message;
  message << file.rdbuf();
  std::filesystem::remove(name);
  return std::move(message).str();
}

bool Mailbox::was_taken(const Name& name) { return !std::filesystem::exists(name); }

}  // namespace gpusim::nccl
