#include "remote/service_client.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/hash.h"
#include "base/parallel.h"

namespace preheat {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

constexpr seconds kLongestOutage{30};
constexpr std::chrono::milliseconds kPollInterval{50};
// Each replica that takes over needs one.
constexpr int kMostUploadRounds = 8;
constexpr size_t kMostIdBytes = 200;

bool is_outage(const RemoteError& error) {
  return error.status() == 0 || (error.status() >= 502 && error.status() <= 504);
}

// The message of a build has lines, and comes from another machine.
std::string printable_lines(std::string_view text) {
  const size_t end = text.find('\n');
  std::string lines = printable(text.substr(0, end));
  for (size_t at = end; at != std::string_view::npos;) {
    const size_t next = text.find('\n', at + 1);
    lines += "\n" + printable(text.substr(at + 1, next - at - 1));
    at = next;
  }
  return lines;
}

class BuildClient {
 public:
  BuildClient(Service& service, const OrderWithFiles& order, int64_t timeout, const Progress& progress)
      : service_(service), order_(order), timeout_(timeout), progress_(progress) {}

  BuildStatus await() && {
    progress_("asking the server", 0, 0);
    std::optional<Clock::time_point> last_answer;
    while (!status_ || !status_->has_ended()) {
      try {
        status_ ? poll() : submit();
        last_answer = Clock::now();
      } catch (const RemoteError& error) {
        if (!is_outage(error) || !last_answer || Clock::now() > std::min(deadline_, *last_answer + kLongestOutage))
          throw;
        status_.reset();
        pause("the server is away; trying again", seconds(1));
      }
    }
    if (status_->state == BuildStatus::State::done) return *status_;
    fail(status_->error_kind, "the server {} could not build it: {}", quote(service_.name()),
         printable_lines(status_->error));
  }

 private:
  void submit() {
    const ServiceReply reply = service_.call("POST", kBuildsPath, encode_order(order_.order), {409, 429});
    if (reply.status == 409) return upload(decode_missing(reply.body));
    if (reply.status == 429) return pause("the server's queue is full", seconds(std::max(reply.retry_after, 1)));
    take_status(reply);
  }

  void poll() {
    const ServiceReply reply = service_.call("GET", fmt::format("{}/{}?wait=1", kBuildsPath, id_), "", {404});
    if (reply.status != 404) return take_status(reply);
    status_.reset();
    pause("ordering again", kPollInterval);
  }

  void take_status(const ServiceReply& reply) {
    status_ = decode_status(reply.body);
    if (!status_ || status_->id != id_) fail_as_stranger();
    progress_("on the server: " + printable(status_->stage), 0, 0);
  }

  void upload(const std::vector<std::string>& digests) {
    if (++upload_rounds_ > kMostUploadRounds) {
      fail(ErrorKind::failed, "the server {} keeps losing uploads; behind a proxy, route by the header Preheat-Key",
           quote(service_.name()));
    }
    uint64_t total = 0;
    for (const std::string& digest : digests) {
      if (!order_.files.contains(digest)) fail_as_stranger();
      total += order_.files.at(digest).size();
    }
    std::atomic<uint64_t> done = 0;
    const auto send = [&](size_t i) {
      progress_("uploading (MiB)", done >> 20, total >> 20);
      service_.write(fmt::format("{}/{}", kUploadsPath, digests[i]), order_.files.at(digests[i]));
      done += order_.files.at(digests[i]).size();
    };
    parallel_for(digests.size(), send, kParallelBlobs);
  }

  void pause(std::string_view why, Clock::duration length) const {
    const Clock::time_point end = Clock::now() + length;
    if (end > deadline_) {
      fail(ErrorKind::failed, "the server {} did not build it within the {} s of --remote-timeout: {}",
           quote(service_.name()), timeout_, why);
    }
    while (Clock::now() < end) {
      progress_(why, 0, 0);
      std::this_thread::sleep_for(kPollInterval);
    }
  }

  [[noreturn]] void fail_as_stranger() const {
    fail(ErrorKind::failed, "{} does not answer as `preheat serve` does; check the URL of --server",
         quote(service_.name()));
  }

  Service& service_;
  const OrderWithFiles& order_;
  const int64_t timeout_;
  const Progress& progress_;
  const std::string id_ = key_of(order_.order.request());
  const Clock::time_point deadline_ = Clock::now() + seconds(timeout_);
  std::optional<BuildStatus> status_;  // no value until the server has accepted the order
  int upload_rounds_ = 0;
};

}  // namespace

OrderWithFiles make_order(const ModelFiles& model, const std::string& model_name, const Target& target,
                          const ProgramOptions& options) {
  const std::string name = printable(model_name);
  OrderWithFiles made = {.order = {.compiler = std::string(compiler_digest()),
                                   .model_name = name.size() <= kMostIdBytes ? name : "model.onnx",
                                   .onnx = model.onnx_digest(),
                                   .external = model.external_digests(),
                                   .target = target,
                                   .options = options},
                         .files = {{model.onnx_digest(), model.onnx().view}}};
  for (const auto& [location, digest] : made.order.external) made.files[digest] = model.external_data(location).view;
  made.order.options.bindings.clear();
  for (const auto& [input, tensor] : options.bindings) {
    const std::string digest = sha256(data_of(tensor));
    made.order.bindings[input] = {tensor.dtype, tensor.shape, digest};
    made.files[digest] = data_of(tensor);
  }
  return made;
}

BuildStatus await_build(Service& service, const OrderWithFiles& order, int64_t timeout, const Progress& progress) {
  return BuildClient(service, order, timeout, progress).await();
}

}  // namespace preheat
