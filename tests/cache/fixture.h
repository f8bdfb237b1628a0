#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "cache/load.h"
#include "cache/model_files.h"
#include "cache/publish.h"
#include "serialize/format.h"

namespace preheat {

// The real file system, with a clock that can be moved on and one call that can be made to fail.
class TestFileSystem final : public FileSystem {
 public:
  std::atomic<int64_t> clock_offset = 0;
  std::atomic<int> calls_until_failure = -1;
  std::vector<std::string> events;  // renames and folder syncs, in order

  std::unique_ptr<File> open(const std::string& path) override { return call(path).open(path); }
  std::unique_ptr<File> create(const std::string& path, Mode mode) override { return call(path).create(path, mode); }
  std::optional<FileStatus> status(const std::string& path) override { return call(path).status(path); }
  bool is_writable(const std::string& path) override { return local_file_system().is_writable(path); }
  bool is_on_network(const std::string& path) override { return call(path).is_on_network(path); }
  void set_permissions(const std::string& path, uint32_t mode) override { call(path).set_permissions(path, mode); }
  std::vector<std::string> list(const std::string& path) override { return call(path).list(path); }
  std::optional<std::string> resolve(const std::string& path) override { return call(path).resolve(path); }
  bool make_folder(const std::string& path) override { return call(path).make_folder(path); }
  void remove(const std::string& path) override { call(path).remove(path); }
  void set_modified(const std::string& path, int64_t time) override { call(path).set_modified(path, time); }
  int64_t now() override { return local_file_system().now() + clock_offset; }
  void sync_folder(const std::string& path) override {
    call(path);  // only recorded, which keeps the tests quick on a busy disk
    events.push_back("sync " + path);
  }
  void rename(const std::string& from, const std::string& to) override {
    call(to).rename(from, to);
    events.push_back("rename " + to);
  }

 private:
  FileSystem& call(const std::string& path) {
    if (calls_until_failure-- == 0) throw FileError("use", path, EIO);
    return local_file_system();
  }
};

// A store and a "model" in a folder of their own. The store never parses a model, so any bytes will do.
class StoreTest : public testing::Test {
 protected:
  static std::string make_folder() {
    // Under the build folder, since /tmp may be a tmpfs, which the memo skips.
    std::string path = std::filesystem::absolute("store-test-XXXXXX");
    return mkdtemp(path.data());
  }

  StoreTest() {
    write_file(files, model, "a model");
    setenv("XDG_CACHE_HOME", (folder + "/node").c_str(), 1);
  }
  ~StoreTest() override { std::filesystem::remove_all(folder); }

  // A program that launches nothing, with one weight pack. Its input "x" has one axis for each dim.
  StoredVariant publish(const std::string& target, const ProgramOptions& options = {}) {
    Transaction transaction(store);
    pb::Program program;
    program.set_format_version(kFormatVersion);
    program.set_target(target);
    program.mutable_plan()->set_streams(1);
    *program.mutable_code() = transaction.add_blob("code");
    transaction.append_to_pack(weights);
    *program.add_weight_packs() = transaction.finish_pack();

    pb::Variant variant;
    *variant.mutable_request() =
        make_request(ModelFiles(Memo::none(files), model).digest(), parse_target(target), options);
    pb::InputShape& input = *variant.add_inputs();
    input.set_input("x");
    for (const auto& [name, range] : options.dims) input.add_axes(name);
    return store.read_variant(publish_variant(transaction, program, variant, {}).digest).value();
  }

  Cache cache() { return Cache({.cache = store.folder()}, files); }

  std::string choose(const std::string& reference, const Query& query = {}) {
    return choose_variant(find_candidates(cache(), reference), query).digest;
  }

  // In place, with the size and the modification time kept.
  void flip_byte(const std::string& path, size_t position) {
    const int64_t modified = files.status(path)->modified;
    std::string bytes = files.open(path)->read();
    bytes.at(position) ^= 1;
    files.create(path, FileSystem::Mode::keep)->append(bytes);
    files.set_modified(path, modified);
  }

  const std::string folder = make_folder();
  const std::string model = folder + "/model.onnx";
  const std::string weights = std::string(512, 'w');
  const std::string cpu = to_string(Target{.level = host_cpu_level()});
  TestFileSystem files;
  const Store store{folder + "/store", files};
};

// "3: the message", or "no error".
inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return std::to_string(static_cast<int>(error.kind())) + ": " + error.what();
  }
  return "no error";
}

#define EXPECT_ERROR(action, status, part)                                                         \
  {                                                                                                \
    const std::string error = error_of([&] { action; });                                           \
    EXPECT_TRUE(error.starts_with(#status ":") && error.find(part) != std::string::npos) << error; \
  }

}  // namespace preheat
