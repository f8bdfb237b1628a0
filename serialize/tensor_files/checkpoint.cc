#include "tensor_files/checkpoint.h"

#include "base/error.h"
#include "base/file.h"

namespace preheat {
namespace {

constexpr const char* kVersionKey = "preheat_format";
constexpr const char* kCheckpointVersion = "1";

}  // namespace

std::string encode_checkpoint_header(std::span<const TensorView> tensors) {
  return encode_safetensors_header(tensors, {{kVersionKey, kCheckpointVersion}});
}

std::vector<HostTensor> read_checkpoint(const std::string& path) {
  Metadata metadata;
  std::vector<HostTensor> tensors = decode_safetensors(read_user_file(path), path, &metadata);
  const std::string& version = metadata.emplace(kVersionKey, kCheckpointVersion).first->second;
  if (version != kCheckpointVersion) {
    fail(ErrorKind::invalid, "{} is in checkpoint format {}, and this Preheat reads format {}; upgrade Preheat",
         quote(path), quote(version), kCheckpointVersion);
  }
  return tensors;
}

}  // namespace preheat
