#include "pullback/train/data/chunks.h"

#include <algorithm>

#include "data/prefetcher.h"
#include "data/randomness.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/io/archive.h"

namespace pullback::data::datasets::detail {

struct ChunkQueue::State {
  // The group that starts at `first`.
  ArrayRef<size_t> group(size_t first) const {
    return ArrayRef<size_t>(chunks).slice(first, std::min(options.cross_chunk_shuffle_count(), chunks.size() - first));
  }

  void read_ahead() {
    for (; requested < chunks.size() && threads->outstanding() < options.preloader_count();
         requested += group(requested).size())
      threads->submit([this, wanted = group(requested)](size_t) {
        // What a reader draws at random follows from its chunk, and not from its thread's turn.
        const GeneratorGuard guard{Generator(data::detail::substream(key, wanted[0]))};
        return read(wanted);
      });
  }

  const ChunkDatasetOptions options;
  const Read read;
  std::vector<size_t> chunks = {};
  std::optional<std::vector<size_t>> loaded = {};
  size_t requested = 0, taken = 0, latest = 0;
  uint64_t key = 0;
  std::unique_ptr<data::detail::Prefetcher> threads = {};
};

ChunkQueue::ChunkQueue(const ChunkDatasetOptions& options, Read read) : state_(new State{options, std::move(read)}) {
  PULLBACK_OP("ChunkDataset");
  const auto check_count = [](const char* name, size_t count, size_t least) {
    // A negative number that became a size_t is shown as it was written.
    PULLBACK_CHECK(static_cast<int64_t>(count) >= static_cast<int64_t>(least), ValueError,
                   "{} must be at least {}, not {}.", name, least, static_cast<int64_t>(count));
  };
  check_count("preloader_count", options.preloader_count(), 1);
  check_count("batch_size", options.batch_size(), 1);
  check_count("cache_size", options.cache_size(), options.batch_size());
  check_count("cross_chunk_shuffle_count", options.cross_chunk_shuffle_count(), 1);
}

ChunkQueue::~ChunkQueue() = default;

bool ChunkQueue::stop() {
  state_->threads.reset();
  return state_->loaded.has_value();
}

void ChunkQueue::start(std::optional<std::vector<size_t>> chunks) {
  State& state = *state_;
  state.chunks = chunks ? std::move(*chunks) : *std::exchange(state.loaded, std::nullopt);
  state.requested = state.taken = state.latest = 0;
  const kernels::PhiloxState drawn = take_philox_state();
  state.key = data::detail::substream(drawn.seed, drawn.number);
  state.threads = std::make_unique<data::detail::Prefetcher>(state.options.preloader_count());
  state.read_ahead();
}

void ChunkQueue::check_request(size_t batch_size) const {
  PULLBACK_OP("ChunkDataset");
  PULLBACK_CHECK(state_->threads, ValueError, "no epoch has started. Call reset() before get_batch().");
  PULLBACK_CHECK(batch_size == state_->options.batch_size(), ValueError,
                 "a batch of {} was asked for, but the options say {}. Give the loader the same batch size.",
                 batch_size, state_->options.batch_size());
}

std::shared_ptr<void> ChunkQueue::next() {
  State& state = *state_;
  if (state.taken == state.chunks.size()) return nullptr;
  state.read_ahead();  // A read that threw was not replaced.
  state.latest = state.taken;
  state.taken += state.group(state.taken).size();
  std::shared_ptr<void> group = *state.threads->take(/*in_order=*/true, std::nullopt);
  state.read_ahead();
  return group;
}

void ChunkQueue::save(serialize::OutputArchive& archive, bool is_unfinished) const {
  const State& state = *state_;
  const ArrayRef<size_t> left = state.loaded
                                    ? ArrayRef<size_t>(*state.loaded)
                                    : ArrayRef<size_t>(state.chunks).slice(is_unfinished ? state.latest : state.taken);
  std::vector<int64_t> chunks(left.begin(), left.end());
  archive.write({{"chunks_left", chunks}});
}

void ChunkQueue::load(serialize::InputArchive& archive, size_t chunk_count) {
  PULLBACK_OP("load");
  std::vector<int64_t> chunks;
  archive.read({{"chunks_left", chunks}});
  for (const int64_t chunk : chunks)
    PULLBACK_CHECK(static_cast<size_t>(chunk) < chunk_count, FileError,
                   "the file names chunk {}, but the reader has {}. Resume with the same data.", chunk, chunk_count);
  state_->loaded.reset();
  if (!chunks.empty()) state_->loaded.emplace(chunks.begin(), chunks.end());
}

}  // namespace pullback::data::datasets::detail
