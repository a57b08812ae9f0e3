#include <filesystem>
#include <locale>

#include "distributed/world.h"
#include "pullback/train/data/data.h"
#include "support/folder.h"

using namespace pullback;
using namespace testing;

namespace {

// An example is a random number, and its target is its index.
struct Noise : data::Dataset<Noise> {
  explicit Noise(size_t count) : count(count) {}
  data::Example<> get(size_t index) override { return {rand({}), tensor(static_cast<int64_t>(index))}; }
  std::optional<size_t> size() const override { return count; }

  size_t count;
};

std::vector<data::Example<>> epoch_of(size_t count, auto sampler, const data::DataLoaderOptions& options) {
  const auto loader = data::make_data_loader(Noise(count).map(data::transforms::Stack<>()), sampler, options);
  return {loader->begin(), loader->end()};
}

// How often the ranks together meet each example.
Tensor visits(size_t count, const std::vector<data::Example<>>& batches) {
  const Tensor own = zeros(static_cast<int64_t>(count), kLong);
  for (const auto& batch : batches) own.index_add_(0, batch.target, ones_like(batch.target));
  return world().all_reduce(own);
}

}  // namespace

TEST_CASE("In evaluation no example is dropped or repeated") {
  for (const size_t count : {0, 1, 5, 12, 13, 16}) {
    const Tensor seen = visits(count, epoch_of(count, distributed::SequentialSampler(count, world()), 5));
    CHECK(seen.equal(ones_like(seen)));
  }
}

TEST_CASE("In training the shares make up one process's batches, random transforms included, whatever the seeds") {
  for (const bool drop_last : {false, true}) {
    const auto options = data::DataLoaderOptions(24).drop_last(drop_last).workers(world().rank() % 2);
    manual_seed(0);
    const auto whole = epoch_of(60, data::samplers::RandomSampler(60), options);
    manual_seed(world().rank());
    const auto shares = epoch_of(60, distributed::RandomSampler(60, world()), options);
    REQUIRE(shares.size() == whole.size());
    for (size_t i = 0; i < whole.size(); ++i) {
      CHECK(world().all_gather(shares[i].target).equal(whole[i].target));
      CHECK(world().all_gather(shares[i].data).equal(whole[i].data));
    }
  }
}

TEST_CASE("In training every rank gets as many batches, and only too short a last one is filled up") {
  const auto batches = epoch_of(11, distributed::RandomSampler(11, world()), 5);
  CHECK(batches.size() == 3);
  const Tensor seen = visits(11, batches);
  CHECK((seen.min().item<int>() == 1 && seen.sum().item<int>() == 10 + world().size()));
  if (world().size() == 1) return;
  CHECK_REFUSED(epoch_of(11, distributed::SequentialSampler(11, world()), 1), ValueError, "batch size", "not 1");
  const size_t count = world().rank() == 1 ? 9 : 8;
  CHECK_REFUSED(epoch_of(count, distributed::RandomSampler(count, world()), 4), DistributedError, "8 examples",
                "9 examples", "data_and_files.cpp");
}

TEST_CASE("Rank 0 alone touches a checkpoint, and each rank gets its own random numbers back") {
  const Folder folder;  // One for each rank, as on hosts that share no disk.
  const std::string path = folder / "run.safetensors";
  int step = 7 + world().rank();
  serialize::Checkpoint run;
  run.add("step", step);
  manual_seed(world().rank());
  distributed::save(run, path, world());
  CHECK(std::filesystem::exists(path) == (world().rank() == 0));
  const Tensor next = rand({3});
  step = 0;
  struct French : std::numpunct<char> {
    char do_thousands_sep() const override { return ' '; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale outer = std::locale::global({std::locale::classic(), new French});
  distributed::load(run, path, world());
  std::locale::global(outer);
  CHECK((step == 7 && rand({3}).equal(next)));

  if (world().rank() == 0) pullback::load(run, path), pullback::save(run, path);
  distributed::load(run, path, world());
  const Tensor draws = world().all_gather(rand({1}, kDouble));
  CHECK((draws.unsqueeze(1) == draws).sum().item<int>() == world().size());
}

TEST_CASE("A checkpoint that rank 0 cannot write or read is an error on every rank") {
  const Folder folder;
  int step = 1;
  serialize::Checkpoint run;
  run.add("step", step);
  CHECK_REFUSED(distributed::save(run, folder / "no/folder", world()), FileError, "no/folder");
  CHECK_REFUSED(distributed::load(run, folder / "missing", world()), FileError, "missing");
  write_file(folder / "foreign", "<html>Not found</html>");
  CHECK_REFUSED(distributed::load(run, folder / "foreign", world()), FileError, "foreign");
  CHECK(step == 1);
}
