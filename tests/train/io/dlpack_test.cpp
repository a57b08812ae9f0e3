#include "pullback/train/io/dlpack.h"

#include <dlpack/dlpack.h>

#include "support/testing.h"

// As DLPack 1.0 specifies it, for a header that is older.
#ifndef DLPACK_MAJOR_VERSION
struct DLPackVersion {
  uint32_t major, minor;
};
struct DLManagedTensorVersioned {
  DLPackVersion version;
  void* manager_ctx;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  DLTensor dl_tensor;
};
#endif

using namespace pullback;
using namespace testing;

TEST_CASE("versioned DLPack shares writable memory, and marks what must not be written") {
  const Tensor original = sample({3, 4}).t();
  DLManagedTensorVersioned* writable = toDLPackVersioned(original);
  DLManagedTensorVersioned* read_only = toDLPackVersionedReadOnly(original);
  CHECK((writable->version.major == 1 && writable->flags == 0 && read_only->flags == 1));
  CHECK(read_only->dl_tensor.data == original.data_ptr());
  const Tensor shared = fromDLPackVersioned(writable), copy = fromDLPackVersioned(read_only);
  CHECK((shared.data_ptr() == original.data_ptr() && shared.strides() == original.strides()));
  CHECK((copy.data_ptr() != original.data_ptr() && same_bits(copy, original)));
}

TEST_CASE("a read-only array is never written through, and each array is released once") {
  float values[] = {1, 2};
  int64_t sizes[] = {2, 2}, strides[] = {0, 1};
  int releases = 0;
  DLManagedTensorVersioned managed{{1, 7},
                                   &releases,
                                   [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
                                   1,
                                   {values, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, sizes, strides, 0}};
  CHECK(holds(fromDLPackVersioned(&managed).mul_(3), {3, 6, 3, 6}));
  CHECK((values[0] == 1 && values[1] == 2 && releases == 1));
  managed.flags = 0;
  Tensor shared = fromDLPackVersioned(&managed, [&](void*) { releases += 10; });
  CHECK(releases == 1);
  shared.reset();
  managed.version.major = 2;
  CHECK_REFUSED(fromDLPackVersioned(&managed), ValueError, "DLPack 2.7");
  CHECK_REFUSED(fromDLPackVersioned(nullptr), ValueError, "null");
  CHECK(releases == 11);
}
