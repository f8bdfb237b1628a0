#include <optional>
#include <vector>

#include "mutate.h"

namespace preheat::fuzz {
namespace {

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

constexpr int kNoParent = -1;
constexpr int kDeepest = 10;
constexpr std::string_view kNumberBytes("\0\xff", 2);  // in most arrays of numbers, and in no name

struct Field {
  int parent = kNoParent;
  uint64_t tag = 0;
  uint64_t path = 0;  // a hash of the tags down to it: fields with one path are of one kind
  uint64_t varint = 0;
  std::string_view whole;
  std::string_view payload;
  bool is_message = false;
};

std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes[0]);
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string encode(uint64_t tag, const std::string& payload) {
  return varint(tag) + (tag % 8 == kDelimited ? varint(payload.size()) : "") + payload;
}

// Adds nothing unless all of `message` parses. A payload is taken for a message if it parses as one.
bool add_fields(std::string_view message, int parent, int depth, std::vector<Field>& fields) {
  const size_t before = fields.size();
  while (!message.empty()) {
    const char* start = message.data();
    const uint64_t tag = take_varint(message).value_or(0);
    const uint64_t type = tag % 8;
    const std::optional<uint64_t> number = type == kFixed32                        ? 4
                                           : type == kFixed64                      ? 8
                                           : type == kVarint || type == kDelimited ? take_varint(message)
                                                                                   : std::nullopt;
    if (tag < 8 || !number || (type != kVarint && *number > message.size())) {
      fields.resize(before);
      return false;
    }
    const std::string_view payload = message.substr(0, type == kVarint ? 0 : *number);
    message.remove_prefix(payload.size());
    const uint64_t path = (parent == kNoParent ? 0 : fields[parent].path) * 1009 + tag;
    const int index = static_cast<int>(fields.size());
    fields.push_back({parent, tag, path, *number, {start, message.data()}, payload});
    const bool is_message = type == kDelimited && depth < kDeepest && add_fields(payload, index, depth + 1, fields);
    fields[index].is_message = is_message;
  }
  return true;
}

std::vector<Field> fields_of(std::string_view file) {
  std::vector<Field> fields;
  add_fields(file, kNoParent, 0, fields);
  return fields;
}

std::string replace(std::string_view file, const std::vector<Field>& fields, const Field& field, std::string bytes) {
  const std::string_view around = field.parent == kNoParent ? file : fields[field.parent].payload;
  bytes = std::string(around).replace(field.whole.data() - around.data(), field.whole.size(), bytes);
  if (field.parent == kNoParent) return bytes;
  return replace(file, fields, fields[field.parent], encode(fields[field.parent].tag, bytes));
}

template <typename Predicate>
std::string pick_where(const std::vector<Field>& fields, Random& random, Predicate matches) {
  std::vector<std::string_view> found;
  for (const Field& field : fields) {
    if (matches(field)) found.push_back(field.whole);
  }
  return found.empty() ? "" : std::string(random.pick(found));
}

// What takes the field's place.
std::string change(const Field& field, const std::vector<Field>& own, std::string_view donor, Random& random) {
  const std::string whole(field.whole);
  const auto is_alike = [&](const Field& other) { return other.path == field.path; };
  if (field.tag % 8 == kVarint && !random.one_in(4)) {
    return encode(field.tag, varint(awkward_number(field.varint, random)));
  }
  switch (random.below(8)) {
    case 0: return "";
    case 1: return whole + pick_where(own, random, is_alike);
    case 2: return pick_where(own, random, is_alike);
    case 3: return pick_where(fields_of(donor), random, is_alike);
    case 4: {
      // A field that this message may lack, such as another attribute.
      const std::vector<Field> donated = fields_of(donor);
      return whole + pick_where(donated, random, [&](const Field& other) {
               return other.parent != kNoParent && field.parent != kNoParent &&
                      donated[other.parent].path == own[field.parent].path;
             });
    }
    default:
      if (field.is_message) return pick_where(fields_of(donor), random, is_alike);
      std::string payload = mutate_bytes(std::string(field.payload), donor, random);
      if (field.tag % 8 != kDelimited) payload.resize(field.payload.size());
      return encode(field.tag, payload);
  }
}

}  // namespace

std::string mutate_protobuf(std::string file, std::string_view donor, Random& random) {
  const std::vector<Field> fields = fields_of(file);
  if (fields.empty()) return file;
  // Numbers decide more than names do, and a changed name mostly ends the reading early.
  const Field* field = &random.pick(fields);
  const auto holds_numbers = [&] {
    return field->tag % 8 != kDelimited || field->payload.find_first_of(kNumberBytes) < 8;
  };
  for (uint64_t tries = random.below(8); tries > 0 && !holds_numbers(); --tries) field = &random.pick(fields);
  return replace(file, fields, *field, change(*field, fields, donor, random));
}

}  // namespace preheat::fuzz
