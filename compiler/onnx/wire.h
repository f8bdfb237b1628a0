#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace preheat::importer {

// Fields that are newer than the distribution's copy of ONNX's schema.
constexpr int kFunctionDefaultsField = 11;
constexpr int kFunctionOverloadField = 13;
constexpr int kNodeOverloadField = 8;

struct WireField {
  int number = 0;
  bool delimited = false;
  uint64_t varint = 0;
  std::string_view whole;
  std::string_view payload;
};

// Takes the first field off a protobuf message of under 2 GiB. Nothing if that is empty or malformed.
std::optional<WireField> take_field(std::string_view& message);

// A ModelProto's wire bytes without the contents of its initializers and tensor attributes, so that protobuf has no
// weights to copy. In their place each tensor's raw_data says where in `file` they lie. Nothing if `file` is not a
// well-formed message. It must be under 2 GiB.
std::optional<std::string> cut_out_tensors(std::string_view file);

// The contents that such a raw_data stands for.
std::string_view find_cut_out(std::string_view file, std::string_view raw_data);

template <typename Visit>
void for_each_message(std::string_view parent, int number, Visit visit) {
  while (const std::optional<WireField> field = take_field(parent)) {
    if (field->delimited && field->number == number) visit(field->payload);
  }
}

}  // namespace preheat::importer
