#include "pullback/engine/parallel.h"

#include <atomic>
#include <numeric>
#include <thread>

#include "pullback/kernels/internal/strided_iterator.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;

TEST_CASE("parallel_for visits each item once, in pieces of at least the grain, also nested and from several threads") {
  for (const int count : {1, 2, 8}) {
    const ThreadCount threads(count);
    std::atomic<int> wrong{0};
    const auto visit_all = [&] {
      for (const int64_t size : {0, 1, 13, 1000}) {
        std::vector<int> visits(size * 3);
        parallel_for(5, 5 + size, 6, [&](int64_t first, int64_t last) {
          wrong += last - first < std::min<int64_t>(6, size);
          parallel_for((first - 5) * 3, (last - 5) * 3, 1, [&](int64_t from, int64_t to) {
            while (from < to) ++visits[from++];
          });
        });
        wrong += visits != std::vector<int>(size * 3, 1);
      }
    };
    {
      const std::jthread one(visit_all), other(visit_all);
      visit_all();
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("more threads than cores do run at once") {
  const ThreadCount threads(6);
  std::atomic<int> arrived{0};
  parallel_for(0, 6, 1, [&](int64_t, int64_t) {
    for (++arrived; arrived < 6;) std::this_thread::yield();
  });
  CHECK(arrived == 6);
}

TEST_CASE("an exception in a piece reaches the caller, and later loops skip nothing") {
  const ThreadCount threads(4);
  const auto failing = [](int64_t, int64_t last) {
    if (last == 100) throw std::range_error("last piece");
  };
  CHECK_THROWS_AS(parallel_for(0, 100, 1, failing), std::range_error);
  std::atomic<int64_t> items{0};
  parallel_for(0, 100, 1, [&](int64_t first, int64_t last) { items += last - first; });
  CHECK(items == 100);
  CHECK_REFUSED(set_num_threads(-3), ValueError, "-3");
}

TEST_CASE("the strided iterator merges dimensions, broadcasts and resumes anywhere") {
  std::vector<int32_t> out(24), in(4);
  std::iota(in.begin(), in.end(), 10);
  const StridedView to{out.data(), Geometry::packed({2, 3, 4}, kInt, kCPU)},
      from{in.data(), Geometry::packed(4, kInt, kCPU)};
  const kernels::StridedIterator iterator({&to, &from});
  CHECK(iterator.dim() == 2);
  for (const auto& range : {std::pair(0, 5), std::pair(5, 6), std::pair(6, 24)})
    iterator.for_each(range.first, range.second, [](const kernels::StridedIterator::Run& run) {
      for (int64_t i = 0; i < run.count; ++i) run.at<int32_t>(0, i) += run.at<int32_t>(1, i) * 100 + run.position + i;
    });
  for (int i = 0; i < 24; ++i) REQUIRE(out[i] == (10 + i % 4) * 100 + i);
}
