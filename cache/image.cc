#include "base/error.h"
#include "base/hash.h"
#include "cache/lookup.h"
#include "cache/memo.h"
#include "serialize/format.h"

namespace preheat {
namespace {

std::unique_ptr<File> open_blob(const Store& store, const pb::Blob& blob) {
  const std::string path = store.path_of(Area::blobs, blob.sha256());
  std::unique_ptr<File> file = store.files().open(path);
  if (!file) {
    fail(ErrorKind::miss, "the stored file {} is missing; `preheat build` of the same model and options restores it",
         quote(path));
  }
  const FileStatus status = file->status();
  if (!status.regular || status.size != blob.size()) fail_damaged(path);
  return file;
}

Bytes checked(const Store& store, const pb::Blob& blob, Bytes bytes) {
  if (xxh3(bytes.view) != blob.xxh3()) fail_damaged(store.path_of(Area::blobs, blob.sha256()));
  return bytes;
}

// A private copy, so that the bytes that are used are those that were checked.
Bytes read_blob(const Store& store, const pb::Blob& blob) {
  return checked(store, blob, Bytes::own(open_blob(store, blob)->read()));
}

Bytes map_blob(const Store& store, const Memo& memo, const pb::Blob& blob, Verify verify) {
  const std::unique_ptr<File> file = open_blob(store, blob);
  if (verify == Verify::code) return file->map();
  const bool vouched = memo.recall(file->status()) == blob.sha256();
  if (vouched && verify == Verify::changed) return file->map();

  const std::optional<FileStatus> settled = vouched ? std::nullopt : memo.settle(*file);
  Bytes bytes = file->map();
  if (xxh3(bytes.view) != blob.xxh3()) {
    memo.forget(file->status());  // damage that changed no time, once found, must stop every later load
    fail_damaged(store.path_of(Area::blobs, blob.sha256()));
  }
  if (settled == file->status()) memo.remember(*settled, blob.sha256());
  return bytes;
}

}  // namespace

pb::Program read_program(const Store& store, const pb::Variant& variant) {
  if (variant.programs_size() != 1) {
    fail(ErrorKind::invalid, "this variant has a program for each of {} ranks, and this Preheat runs only one",
         variant.programs_size());
  }
  return decode_program(read_blob(store, variant.programs(0)).view);
}

ProgramImage read_image(const Store& store, const pb::Variant& variant, Verify verify) {
  ProgramImage image = {.program = read_program(store, variant)};
  image.code = read_blob(store, image.program.code());
  const Memo memo(store);
  for (const pb::Blob& pack : image.program.weight_packs()) {
    image.weight_packs.push_back(map_blob(store, memo, pack, verify));
  }
  store.note_use(variant);
  return image;
}

bool has_intact_blob(const Store& store, const pb::Blob& blob) {
  try {
    checked(store, blob, open_blob(store, blob)->map());
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace preheat
