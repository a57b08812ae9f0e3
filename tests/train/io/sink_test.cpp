// Saves where a rename cannot replace the file. Mounting needs rights that a test may lack, so `rename` is replaced.
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <functional>

#include "pullback/train/io/archive.h"
#include "support/folder.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;
namespace fs = std::filesystem;

namespace {

// Gives the error with which a rename fails.
std::function<int()> on_rename;

struct FailingRenames {
  explicit FailingRenames(std::function<int()> error) { on_rename = std::move(error); }
  ~FailingRenames() { on_rename = nullptr; }
};

Tensor loaded(const std::string& path) {
  Tensor tensor;
  load(tensor, path);
  return tensor;
}

}  // namespace

extern "C" int rename(const char* from, const char* to) noexcept {
  if (!on_rename) return ::renameat(AT_FDCWD, from, AT_FDCWD, to);
  errno = on_rename();
  return -1;
}

TEST_CASE("a file that is a mount point is written over, whether it grows or shrinks") {
  const Folder folder;
  const FailingRenames busy([] { return EBUSY; });
  for (const int64_t size : {3, 300000, 2}) {
    save(sample({size}), folder / "file");
    CHECK((same_bits(loaded(folder / "file"), sample({size})) && folder.count() == 1));
  }
}

TEST_CASE("a rename that fails for a disk's fault leaves the earlier file") {
  const Folder folder;
  save(constant({1}), folder / "file");
  const FailingRenames faulty([] { return EIO; });
  CHECK_REFUSED(save(constant({2}), folder / "file"), FileError, "Input/output error");
  CHECK((holds(loaded(folder / "file"), {1}) && folder.count() == 1));
}

TEST_CASE("if writing over a file fails, the whole copy stays and the file is refused") {
  const Folder folder;
  const std::string path = folder / "array.npy";
  save_npy(sample({500}, 1), path);
  rlimit usual{};
  ::getrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, SIG_IGN);
  const FailingRenames busy([&] {
    const rlimit tight{1000, usual.rlim_max};
    return ::setrlimit(RLIMIT_FSIZE, &tight), EBUSY;
  });
  const std::string error = error_of([&] { save_npy(sample({500}, 2), path); });
  ::setrlimit(RLIMIT_FSIZE, &usual);
  REQUIRE(folder.count() == 2);
  for (const fs::path& copy : fs::directory_iterator(folder.path()))
    if (copy != path)
      CHECK((mentions(error, {"incomplete", copy, ".array.npy."}) && same_bits(loaded(copy), sample({500}, 2))));
  CHECK_THROWS_AS(loaded(path), FileError);
}

TEST_CASE("a writable file in a folder that is not writable is saved by way of TMPDIR") {
  const Folder folder, elsewhere;
  save(constant({1}), folder / "file");
  fs::permissions(folder / "file", fs::perms(0666));
  fs::permissions(folder.path(), fs::perms(0555));
  fs::permissions(elsewhere.path(), fs::perms::all);
  const std::string usual = fs::temp_directory_path();
  const bool was_root = ::geteuid() == 0 && ::seteuid(65534) == 0;
  ::setenv("TMPDIR", folder.path().c_str(), 1);
  CHECK_REFUSED(save(constant({2}), folder / "file"), FileError, "Set TMPDIR");
  ::setenv("TMPDIR", elsewhere.path().c_str(), 1);
  CHECK_NOTHROW(save(constant({3}), folder / "file"));
  CHECK_REFUSED(save(constant({4}), folder / "new"), FileError, "Permission denied");
  ::setenv("TMPDIR", usual.c_str(), 1);
  REQUIRE((!was_root || ::seteuid(0) == 0));
  fs::permissions(folder.path(), fs::perms::owner_all);
  CHECK((holds(loaded(folder / "file"), {3}) && folder.count() == 1 && elsewhere.count() == 0));
}
