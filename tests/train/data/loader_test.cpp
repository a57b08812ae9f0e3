#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>
#include <set>
#include <sstream>

#include "pullback/ops/random.h"
#include "pullback/train/data/data.h"
#include "pullback/train/io/checkpoint.h"
#include "support/standard_error.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::data;
using namespace testing;
using transforms::Stack;

namespace {

// Example i is `make(i)`, with the target i.
struct Numbered : Dataset<Numbered> {
  explicit Numbered(
      size_t count, std::function<Tensor(size_t)> make = [](size_t) { return rand({1}, kDouble); })
      : count(count), make(std::move(make)) {}
  Example<> get(size_t index) override { return {make(index), constant({static_cast<double>(index)})}; }
  std::optional<size_t> size() const override { return count; }

  size_t count;
  std::function<Tensor(size_t)> make;
};

template <class Sampler = samplers::SequentialSampler>
auto loader_of(const Numbered& examples, const DataLoaderOptions& options) {
  const transforms::TensorLambda<> noise([](const Tensor& x) { return x.add(rand({}, kDouble)); });
  return make_data_loader<Sampler>(Numbered(examples).map(noise).map(Stack<>()), options);
}

struct Seen {
  void add(const Example<>& batch) {
    for (const double value : values_of(batch.data)) data.push_back(value);
    for (const double value : values_of(batch.target)) targets.push_back(value);
  }
  Seen& add_epoch(const auto& loader) {
    for (const Example<>& batch : *loader) add(batch);
    return *this;
  }
  bool operator==(const Seen&) const = default;

  Values data, targets;
};

Values up_to(size_t count) {
  Values values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

std::vector<size_t> drain(samplers::Sampler<>& sampler) {
  std::vector<size_t> all;
  while (const auto batch = sampler.next(2)) all.insert(all.end(), batch->begin(), batch->end());
  return all;
}

struct Countdown : datasets::StatefulDataset<Countdown, int> {
  std::optional<int> get_batch(size_t) override {
    const int number = (*left)--;
    return number > 0 ? std::optional(number) : std::nullopt;
  }
  std::optional<size_t> size() const override { return std::nullopt; }
  void reset() override { *left = 20; }
  void save(serialize::OutputArchive&) const override {}
  void load(serialize::InputArchive&) override {}

  std::shared_ptr<std::atomic<int>> left = std::make_shared<std::atomic<int>>();
};

struct Sizes : datasets::StreamDataset<Sizes, size_t> {
  size_t get_batch(size_t count) override { return count; }
  std::optional<size_t> size() const override { return std::nullopt; }
};

}  // namespace

TEST_CASE("order and random draws depend on the seed, and not on workers or batch size") {
  const auto two_epochs = [](uint64_t seed, const DataLoaderOptions& options) {
    manual_seed(seed);
    const auto loader = loader_of<samplers::RandomSampler>(Numbered(23), options);
    return Seen().add_epoch(loader).add_epoch(loader);
  };
  const Seen seen = two_epochs(5, 4);
  CHECK(seen == two_epochs(5, DataLoaderOptions(4).workers(3)));
  CHECK(seen == two_epochs(5, DataLoaderOptions(7).workers(1).max_jobs(9)));
  CHECK(seen.targets != two_epochs(6, 4).targets);
  CHECK(std::set(seen.data.begin(), seen.data.end()).size() == 46);
  const auto second = seen.targets.begin() + 23;
  CHECK(!std::equal(seen.targets.begin(), second, second));
  CHECK(std::is_permutation(second, seen.targets.end(), up_to(23).begin()));
}

TEST_CASE("every batch arrives, and drop_last leaves out a short one") {
  for (const size_t workers : {0, 2}) {
    for (const size_t count : {0, 3, 8, 9}) {
      const auto options = DataLoaderOptions(4).workers(workers);
      CHECK(Seen().add_epoch(loader_of(Numbered(count), options)).targets == up_to(count));
      CHECK(Seen().add_epoch(loader_of(Numbered(count), DataLoaderOptions(options).drop_last(true))).targets ==
            up_to(count / 4 * 4));
      Values unordered =
          Seen().add_epoch(loader_of(Numbered(count), DataLoaderOptions(options).enforce_ordering(false))).targets;
      std::sort(unordered.begin(), unordered.end());
      CHECK(unordered == up_to(count));
    }
  }
}

TEST_CASE("a worker's exception reaches the loop in its turn, with its type") {
  for (const size_t workers : {0, 3}) {
    const Numbered faulty(20, [](size_t i) { return i == 9 ? throw std::out_of_range("nine") : constant({0}); });
    const auto loader = loader_of(faulty, DataLoaderOptions(2).workers(workers));
    Seen seen;
    const StandardError log;
    CHECK_THROWS_AS(seen.add_epoch(loader), std::out_of_range);
    CHECK(mentions(log.text(), {"the dataset's example 9"}));
    CHECK(seen.targets == up_to(8));
    const Numbered ragged(20, [](size_t i) { return sample(i == 9 ? 3 : 2); });
    CHECK_REFUSED(Seen().add_epoch(loader_of(ragged, DataLoaderOptions(2).workers(workers))), ShapeError, "[3]", "[2]",
                  "batch 4", "the dataset's example 9", "Stack (loader_test.cpp:");
    const Numbered broken(20, [](size_t i) { return sample(2).view(i == 13 ? 3 : 2); });
    CHECK_REFUSED(Seen().add_epoch(loader_of(broken, DataLoaderOptions(2).workers(workers))), ShapeError,
                  "the dataset's example 13, for batch 6", "the loop at loader_test.cpp:");
  }
}

TEST_CASE("a sampler's exception reaches the loop in its turn, and costs no other batch") {
  struct Faltering : samplers::SequentialSampler {
    using SequentialSampler::SequentialSampler;
    std::optional<std::vector<size_t>> next(size_t batch_size) override {
      auto batch = SequentialSampler::next(batch_size);
      if (batch && batch->front() == 5) throw std::range_error("no fifth");
      return batch;
    }
  };
  const auto loader = loader_of<Faltering>(Numbered(8), DataLoaderOptions(1).workers(GENERATE(0, 2)));
  Seen seen;
  auto batch = loader->begin();
  for (int taken = 0; taken < 5; ++taken, ++batch) seen.add(*batch);
  CHECK_THROWS_AS(*batch, std::range_error);
  for (; batch != loader->end(); ++batch) seen.add(*batch);
  CHECK(seen.targets == Values{0, 1, 2, 3, 4, 6, 7});
}

TEST_CASE("leaving a loop ends the workers, and the next epoch is whole") {
  std::atomic<int> threads = 0;
  const Numbered counted(50, [&](size_t) {
    ++threads;
    thread_local const std::shared_ptr<void> leaving(nullptr, [&](void*) { threads -= 1000; });
    return constant({0});
  });
  const auto loader = loader_of(counted, DataLoaderOptions(2).workers(1));
  for ([[maybe_unused]] const Example<>& batch : *loader) break;
  CHECK(threads < 0);
  CHECK(Seen().add_epoch(loader).targets == up_to(50));

  auto first = loader->begin();
  loader->join();
  auto second = loader->begin();
  CHECK_REFUSED(*first, ValueError, "join()");
  first = {};
  CHECK(holds((++second)->target, {2, 3}));
  CHECK_REFUSED(*loader->end(), IndexError, "end");
}

TEST_CASE("a timeout is thrown while the worker still hangs") {
  std::promise<void> release;
  const Numbered stuck(4, [released = release.get_future().share()](size_t) { return released.wait(), constant({0}); });
  const auto loader = loader_of(stuck, DataLoaderOptions(2).workers(1).timeout(std::chrono::milliseconds(1)));
  CHECK_REFUSED(Seen().add_epoch(loader), Error, "timeout of 1 ms");
  release.set_value();
}

TEST_CASE("a loader resumes after any batch, with other workers") {
  std::vector<std::pair<std::string, Seen>> stops;
  Seen unbroken;
  const auto run = [&](size_t workers, const std::string& checkpoint, Seen& seen) {
    const auto loader = loader_of<samplers::RandomSampler>(Numbered(8), DataLoaderOptions(3).workers(workers));
    int epoch = 0;
    serialize::Checkpoint state;
    state.add("loader", *loader).add("epoch", epoch);
    if (!checkpoint.empty()) load(state, checkpoint.data(), checkpoint.size());
    const auto stop = [&] {
      std::ostringstream file;
      save(state, file);
      if (checkpoint.empty()) stops.emplace_back(file.str(), seen);
    };
    for (; epoch < 2; ++epoch, stop())
      for (const Example<>& batch : *loader) seen.add(batch), stop();
  };
  run(2, "", unbroken);
  CHECK(stops.size() == 8);
  for (auto& [checkpoint, seen] : stops) {
    run(0, checkpoint, seen);
    CHECK(seen == unbroken);
  }
  const auto other = loader_of(Numbered(8), 4);
  CHECK_REFUSED(load(*other, stops[0].first.data(), stops[0].first.size(), serialize::LoadOptions().prefix("loader")),
                FileError, "batches of 3", "batches of 4");
}

TEST_CASE("stateful and stream datasets run to their ends") {
  for (const size_t workers : {0, 3}) {
    const auto loader = make_data_loader(Countdown(), DataLoaderOptions().workers(workers));
    for (int epoch = 0; epoch < 2; ++epoch) CHECK(std::accumulate(loader->begin(), loader->end(), 0) == 210);
    const auto stream = make_data_loader(Sizes(), samplers::StreamSampler(10), DataLoaderOptions(4).workers(workers));
    CHECK(std::vector<size_t>(stream->begin(), stream->end()) == std::vector<size_t>{4, 4, 2});
  }
}

TEST_CASE("impossible loaders are refused") {
  CHECK_REFUSED(loader_of(Numbered(4), 0), ValueError, "batch_size");
  CHECK_REFUSED(loader_of(Numbered(4), DataLoaderOptions().workers(-1)), ValueError, "workers", "-1");
  CHECK_REFUSED(loader_of(Numbered(4), DataLoaderOptions().workers(1).max_jobs(0)), ValueError, "max_jobs");
  CHECK_REFUSED(samplers::DistributedRandomSampler(4, 2, 2), ValueError, "rank");
}

TEST_CASE("samplers share an epoch between processes, and resume") {
  samplers::DistributedSequentialSampler padded(7, 3, 2), trimmed(7, 3, 2, false);
  CHECK(drain(padded) == std::vector<size_t>{6, 0, 1});
  CHECK(drain(trimmed) == std::vector<size_t>{4, 5});
  std::set<size_t> all;
  for (const size_t rank : {0, 1, 2}) {
    samplers::DistributedRandomSampler sampler(30, 3, rank);
    const std::vector<size_t> first_epoch = drain(sampler);
    sampler.set_epoch(1);
    sampler.reset();
    const std::vector<size_t> share = drain(sampler);
    CHECK(share != first_epoch);
    all.insert(share.begin(), share.end());
  }
  CHECK(all.size() == 30);

  samplers::RandomSampler saved(9), loaded(2);
  saved.next(4);
  std::stringstream file;
  save(saved, file);
  load(loaded, file);
  CHECK(drain(loaded) == drain(saved));
}

TEST_CASE("transforms normalise, flip and crop") {
  const Tensor image = constant({1, 2, 3, 4}, {2, 1, 2});
  CHECK(holds(transforms::Normalize<>({1, 2}, {0.5, 4})(image), {0, 2, 0.25, 0.5}));
  CHECK(holds(transforms::RandomHorizontalFlip<>(1)(image), {2, 1, 4, 3}));
  CHECK(holds(transforms::RandomHorizontalFlip<>(0)(image), {1, 2, 3, 4}));
  manual_seed(1);
  std::set<Values> crops;
  for (int i = 0; i < 200; ++i) crops.insert(values_of(transforms::RandomCrop<>({1, 2}, 1)(image)));
  CHECK(crops == std::set<Values>{{0, 0, 0, 0}, {0, 1, 0, 3}, {1, 2, 3, 4}, {2, 0, 4, 0}});
  CHECK_REFUSED(transforms::RandomCrop<>(4, 1)(image), ShapeError, "[4, 4]");

  const auto rows =
      make_data_loader<samplers::SequentialSampler>(datasets::TensorDataset(image).map(Stack<TensorExample>()), 2);
  CHECK(same_bits(rows->begin()->data, image));
}
