#include "nccl/mailbox.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

namespace gpusim::nccl {

Mailbox::Mailbox(std::filesystem::path folder, int rank) : folder_(std::move(folder)), rank_(rank) {
  std::error_code ignored;
  std::filesystem::create_directory(folder_, ignored);
  presence_ = open(folder_.c_str(), O_RDONLY | O_CLOEXEC);
  flock(presence_, LOCK_SH);
}

void Mailbox::leave() const {
  for (const int step : {LOCK_UN, LOCK_EX, LOCK_UN}) flock(presence_, step);
}

// It goes only when it is empty.
Mailbox::~Mailbox() {
  close(presence_);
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
