#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <tuple>

namespace gpusim::nccl {

// One rank's messages to and from the others of a communicator, as files in a folder that they share.
class Mailbox {
 public:
  // Collectives meet in their own order, whatever is sent and received between them.
  enum class Channel { collective, direct };
  using Name = std::filesystem::path;

  Mailbox(std::filesystem::path folder, int rank);
  Mailbox(const Mailbox&) = delete;
  ~Mailbox();

  Name next_to(Channel channel, int peer) { return next(channel, rank_, peer, true); }
  Name next_from(Channel channel, int peer) { return next(channel, peer, rank_, false); }

  // Returns once every other rank has called this too, or has exited.
  void leave() const;

  static void post(const Name& name, const std::string& message);
  static std::optional<std::string> take(const Name& name);
  static bool was_taken(const Name& name);

 private:
  Name next(Channel channel, int from, int to, bool is_sent);

  std::filesystem::path folder_;
  int rank_;
  int presence_ = -1;  // the folder, on which each rank has a shared lock until it leaves
  std::map<std::tuple<Channel, int, int, bool>, uint64_t> counts_;
};

}  // namespace gpusim::nccl
