#include <algorithm>
#include <numeric>
#include <sstream>

#include "pullback/pullback.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::data;
using datasets::ChunkDatasetOptions;
using samplers::RandomSampler;
using samplers::SequentialSampler;
using Numbers = std::vector<int>;

namespace {

// Chunk n holds the n numbers that follow those of the chunks before it: 15 in all.
struct Triangle : datasets::ChunkDataReader<int> {
  using BatchType = ChunkType;
  ChunkType read_chunk(size_t chunk) override {
    if (chunk == damaged) throw FileError("a damaged chunk");
    Numbers numbers(chunk);
    std::iota(numbers.begin(), numbers.end(), static_cast<int>(chunk * (chunk - 1) / 2));
    return numbers;
  }
  size_t chunk_count() override { return 6; }
  void reset() override {}

  size_t damaged = 99;
};

template <class Sampler>
auto chunks_of(const ChunkDatasetOptions& options, Triangle reader = {}) {
  return datasets::make_shared_dataset<datasets::ChunkDataset<Triangle, Sampler, Sampler>>(reader, Sampler(0),
                                                                                           Sampler(0), options);
}

}  // namespace

TEST_CASE("chunks give every example once, in whole batches, in one order at any number of preloaders") {
  const auto two_epochs = [](size_t preloaders) {
    manual_seed(3);
    const auto loader = make_data_loader(chunks_of<RandomSampler>({preloaders, 4, 64, 2}), 4);
    Numbers seen, sizes;
    for (int epoch = 0; epoch < 2; ++epoch)
      for (const Numbers& batch : *loader) {
        seen.insert(seen.end(), batch.begin(), batch.end());
        sizes.push_back(static_cast<int>(batch.size()));
      }
    CHECK(sizes == Numbers{4, 4, 4, 3, 4, 4, 4, 3});
    return seen;
  };
  const Numbers seen = two_epochs(1);
  CHECK((seen == two_epochs(3) && !std::equal(seen.begin(), seen.begin() + 15, seen.begin() + 15)));
  for (int number = 0; number < 15; ++number) CHECK(std::count(seen.begin(), seen.begin() + 15, number) == 1);
}

TEST_CASE("a saved chunk dataset goes on from the chunk that it was in, and then starts afresh") {
  auto first = chunks_of<SequentialSampler>({3, 4}), second = chunks_of<SequentialSampler>({1, 4});
  first->reset();
  CHECK(first->get_batch() == Numbers{0, 1, 2, 3});
  std::stringstream file;
  save(*first, file);
  load(*second, file);
  second->reset();
  CHECK(second->get_batch() == Numbers{3, 4, 5, 6});
  second->reset();
  CHECK(second->get_batch() == Numbers{0, 1, 2, 3});
}

TEST_CASE("a chunk that cannot be read throws at its turn, and costs no other example") {
  Triangle reader;
  reader.damaged = 3;
  auto dataset = chunks_of<SequentialSampler>({1, 4}, reader);
  CHECK_REFUSED(dataset->get_batch(), ValueError, "reset()");
  dataset->reset();
  CHECK_REFUSED(dataset->get_batch(5), ValueError, "5", "4");
  CHECK_REFUSED(dataset->get_batch(), FileError, "damaged");
  CHECK(dataset->get_batch() == Numbers{0, 1, 2, 6});
  CHECK_REFUSED(chunks_of<SequentialSampler>({0, 4}), ValueError, "preloader_count");
}
