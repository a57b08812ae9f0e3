#include "pullback/train/data/loader.h"

#include <map>
#include <utility>

#include "data/prefetcher.h"
#include "data/randomness.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/internal/op.h"
#include "pullback/train/io/archive.h"

namespace pullback::data {
namespace detail {
namespace {

constexpr size_t kMaxWorkers = 1024, kMaxJobs = 1 << 16;

// All that a resumed loader needs: the epoch's order and random numbers follow from its key.
struct Position {
  bool in_epoch = false;
  uint64_t key = 0;
  size_t batches_taken = 0;
};

}  // namespace

class Loader {
 public:
  Loader(std::unique_ptr<BatchSource> source, const DataLoaderOptions& options)
      : options(options), source(std::move(source)) {}

  // Returns the number of the new pass.
  uint64_t start() {
    suspend();
    if (!std::exchange(resumes, false)) position = {false, new_key(), 0};
    loop_ = caller.site;
    const SiteScope users_code;
    position.in_epoch = false;
    // The sampler runs ahead of the loop, so it must not share a generator with it.
    sampler_generator_.set_current_seed(position.key);
    requested_batches_ = requested_examples_ = 0;
    exhausted_ = false;
    {
      const GeneratorGuard guard(sampler_generator_);
      source->restart();
    }
    skip(position.batches_taken);
    if (options.workers > 0) prefetcher_ = std::make_unique<Prefetcher>(options.workers);
    prefetch();
    position.in_epoch = true;
    return pass;
  }

  // Goes on with a pass that a later one interrupted, as a loaded position does. Returns its new number.
  uint64_t resume(uint64_t number) {
    const auto found = suspended_.extract(number);
    PULLBACK_CHECK(
        found, ValueError,
        "this iterator's epoch was ended by load() or join() of its loader or, with enforce_ordering(false), "
        "by a later begin().");
    suspend();
    position = found.mapped();
    resumes = true;
    return start();
  }

  // For a pass that has lost its last iterator.
  void leave(uint64_t number) {
    suspended_.erase(number);
    if (number != pass) return;
    end_pass();
    was_left_ = true;
  }

  // After a look at a batch from inside a loop, the position is that loop's.
  const Position& position_to_save() const {
    return was_left_ && !suspended_.empty() ? suspended_.rbegin()->second : position;
  }
  bool is_ordered() const { return options.enforce_ordering || options.workers < 2; }

  // Null at the end of the epoch.
  std::shared_ptr<void> next() {
    std::shared_ptr<void> batch;
    try {
      batch = prefetcher_ ? next_prefetched() : next_made_here();
    } catch (...) {
      // A batch that failed has had its turn, for a loop that catches the error and goes on.
      if (!timed_out_) ++position.batches_taken;
      throw;
    }
    if (batch)
      ++position.batches_taken;
    else
      end_pass();
    return batch;
  }

  void end_pass() {
    if (!resumes) position.in_epoch = false;
    ++pass;
    // Waiting for a worker that hangs would keep the timeout's exception from the user.
    if (timed_out_)
      prefetcher_->stop();
    else
      prefetcher_.reset();
  }

  void join() {
    suspend();
    suspended_.clear();
  }

  const FullDataLoaderOptions options;
  const std::unique_ptr<BatchSource> source;
  Position position;
  bool resumes = false;  // Whether the next pass goes on from `position`.
  uint64_t pass = 0;

 private:
  void suspend() {
    if (position.in_epoch && !resumes && is_ordered()) suspended_[pass] = position;
    timed_out_ = was_left_ = false;
    end_pass();
  }

  uint64_t new_key() {
    const kernels::PhiloxState philox_state = take_philox_state();
    const uint64_t key = substream(philox_state.seed, philox_state.number);
    return source->sharded() ? source->sharded()->agree_on_key(key) : key;
  }

  // Empty once the sampler has run out.
  Prefetcher::Job next_job() {
    if (exhausted_) return {};
    const GeneratorGuard guard(sampler_generator_);
    BatchSource::Request request = source->request(options.batch_size);
    const auto share =
        source->sharded() ? source->sharded()->share() : samplers::ShardedSampler::Share{0, request.examples};
    exhausted_ = !request.make || (options.drop_last && share.whole < options.batch_size);
    if (exhausted_) return {};
    const uint64_t first = std::exchange(requested_examples_, requested_examples_ + share.whole) + share.first;
    return [request = std::move(request), key = position.key, first, number = requested_batches_++,
            loop = loop_](size_t worker) {
      const BatchRandomness randomness(key, first, request.examples, request.indices, loop);
      const auto task = [&] {
        const std::optional<size_t> index = randomness.failed_example();
        return message("the loop at {} was making {}batch {} of its epoch, counting from 0.", loop,
                       index ? message("the dataset's example {}, for ", *index) : "", number);
      };
      try {
        return request.make(worker);
      } catch (Error& error) {
        error.add_context("The data loader of " + task());
        throw;
      } catch (const std::exception&) {
        // The user's own exception has no room for a note.
        logging::log(logging::Level::Warn, "an exception was thrown while the data loader of {}", task());
        throw;
      }
    };
  }

  // A stateful dataset moves on only by making its batches.
  void skip(size_t batches) {
    for (size_t i = 0; i < batches && !exhausted_; ++i)
      if (const Prefetcher::Job job = next_job(); job && source->is_stateful()) exhausted_ = !job(0);
  }

  // The sampler runs ahead, so its error waits for the turn of the batch that it failed to choose.
  Prefetcher::Job next_job_or_failure() {
    try {
      return next_job();
    } catch (...) {
      return [error = std::current_exception()](size_t) -> std::shared_ptr<void> { std::rethrow_exception(error); };
    }
  }

  void prefetch() {
    while (prefetcher_ && prefetcher_->outstanding() < options.max_jobs && !exhausted_)
      if (Prefetcher::Job job = next_job_or_failure()) prefetcher_->submit(std::move(job));
  }

  std::shared_ptr<void> next_made_here() {
    const SiteScope users_code;
    const Prefetcher::Job job = next_job();
    return job ? job(0) : nullptr;
  }

  std::shared_ptr<void> next_prefetched() {
    const auto refill = [&] {
      const SiteScope users_code;
      prefetch();
    };
    for (refill(); prefetcher_->outstanding() > 0;) {
      timed_out_ = false;
      const auto batch = prefetcher_->take(options.enforce_ordering, options.timeout);
      timed_out_ = !batch;
      PULLBACK_CHECK(batch, Error, "no worker delivered the next batch within the timeout of {} ms.",
                     options.timeout->count());
      if (*batch) return refill(), *batch;
      // Other workers may still hold a stateful dataset's last batches.
      exhausted_ = true;
    }
    return nullptr;
  }

  CallSite loop_;
  Generator sampler_generator_;
  uint64_t requested_batches_ = 0, requested_examples_ = 0;
  bool exhausted_ = false, timed_out_ = false, was_left_ = false;
  std::map<uint64_t, Position> suspended_;  // By the numbers of their passes.
  std::unique_ptr<Prefetcher> prefetcher_;  // Last, so that its threads end before the source dies.
};

// A batch is fetched when it is first looked at, so that one merely stepped to does not count as taken.
class Pass {
 public:
  explicit Pass(std::shared_ptr<Loader> loader) : loader_(std::move(loader)), number_(loader_->start()) {}
  Pass(const Pass&) = delete;
  ~Pass() { loader_->leave(number_); }

  void* current() {
    if (!batch_ && !ended_) {
      if (loader_->pass != number_) number_ = loader_->resume(number_);
      batch_ = loader_->next();
      ended_ = !batch_;
    }
    return batch_.get();
  }

  void advance() {
    PULLBACK_CHECK(current(), IndexError, "the iterator is at the end of its epoch, and cannot move on.");
    // References to the batch stay good until the next one is stepped over.
    previous_ = std::move(batch_);
  }

 private:
  std::shared_ptr<Loader> loader_;
  uint64_t number_;
  std::shared_ptr<void> batch_, previous_;
  bool ended_ = false;
};

bool Cursor::at_end() const {
  PULLBACK_OP("DataLoader");
  return !pass_ || !pass_->current();
}

void* Cursor::batch() const {
  PULLBACK_OP("DataLoader");
  PULLBACK_CHECK(!at_end(), IndexError, "the iterator is at the end of its epoch, and has no batch.");
  return pass_->current();
}

void Cursor::advance() const {
  PULLBACK_OP("DataLoader");
  PULLBACK_CHECK(pass_, IndexError, "the iterator from end() cannot move on.");
  pass_->advance();
}

LoaderHandle::LoaderHandle(std::unique_ptr<BatchSource> source, const DataLoaderOptions& options)
    : loader_(std::make_shared<Loader>(std::move(source), options)) {}

LoaderHandle::~LoaderHandle() = default;

const FullDataLoaderOptions& LoaderHandle::options() const noexcept { return loader_->options; }
BatchSource& LoaderHandle::source() const { return *loader_->source; }
void LoaderHandle::join() { loader_->join(); }
Cursor LoaderHandle::start() { PULLBACK_FORWARD(Cursor(std::make_shared<Pass>(loader_))); }

namespace {

struct SavedLoader {
  explicit SavedLoader(const Loader& loader)
      : position(loader.position_to_save()),
        batch_size(loader.options.batch_size),
        examples(loader.source->size().value_or(0)) {}
  serialize::Fields fields() {
    return {{"in_epoch", position.in_epoch},
            {"epoch_key", position.key},
            {"batches_taken", position.batches_taken},
            {"batch_size", batch_size},
            {"examples", examples}};
  }

  Position position;
  size_t batch_size, examples;
};

}  // namespace

void LoaderHandle::save(serialize::OutputArchive& archive) const {
  PULLBACK_OP("save");
  PULLBACK_CHECK(!loader_->position.in_epoch || loader_->is_ordered(), ValueError,
                 "a loader with enforce_ordering(false) has no position within an epoch. Save between epochs.");
  archive.write(SavedLoader(*loader_).fields());
}

void LoaderHandle::load(serialize::InputArchive& archive) {
  PULLBACK_OP("load");
  const SavedLoader now(*loader_);
  SavedLoader saved = now;
  archive.read(saved.fields());
  PULLBACK_CHECK(!saved.position.in_epoch || (saved.batch_size == now.batch_size && saved.examples == now.examples),
                 FileError,
                 "the loader was saved within an epoch of {} examples in batches of {}, but this one has {} in batches "
                 "of {}. Resume with the same data and batch size.",
                 saved.examples, saved.batch_size, now.examples, now.batch_size);
  join();
  loader_->position = saved.position;
  loader_->resumes = saved.position.in_epoch;
}

size_t required_size(std::optional<size_t> size) {
  PULLBACK_OP("make_data_loader");
  PULLBACK_CHECK(size, ValueError, "the dataset's size() gives nothing, so pass a sampler, such as a StreamSampler.");
  return *size;
}

size_t checked_workers(const DataLoaderOptions& options) { return FullDataLoaderOptions(options).workers; }

}  // namespace detail

FullDataLoaderOptions::FullDataLoaderOptions(const DataLoaderOptions& options)
    : batch_size(options.batch_size()),
      workers(options.workers()),
      max_jobs(options.max_jobs().value_or(2 * workers)),
      timeout(options.timeout()),
      enforce_ordering(options.enforce_ordering()),
      drop_last(options.drop_last()) {
  PULLBACK_OP("make_data_loader");
  // A negative number that became a size_t is shown as it was written.
  const auto shown = [](size_t count) { return static_cast<int64_t>(count); };
  PULLBACK_CHECK(shown(batch_size) > 0, ValueError, "batch_size must be at least 1, not {}.", shown(batch_size));
  PULLBACK_CHECK(workers <= detail::kMaxWorkers, ValueError, "workers must be from 0 to {}, not {}.",
                 detail::kMaxWorkers, shown(workers));
  PULLBACK_CHECK(workers == 0 || (max_jobs > 0 && max_jobs <= detail::kMaxJobs), ValueError,
                 "max_jobs must be from 1 to {}, not {}.", detail::kMaxJobs, shown(max_jobs));
}

}  // namespace pullback::data
