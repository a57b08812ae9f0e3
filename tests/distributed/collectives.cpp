#include <limits>
#include <thread>

#include "distributed/world.h"

using namespace pullback;
using namespace testing;
using distributed::ReduceOp;

namespace {

std::string line(int number) { return "collectives.cpp:" + std::to_string(number); }

// Small whole numbers, so that every dtype holds them and their reductions exactly.
Tensor values_on(int rank) { return (arange(24) + rank).remainder(3).view({12, 2}); }

Tensor all_values() {
  std::vector<Tensor> values;
  for (int rank = 0; rank < world().size(); ++rank) values.push_back(values_on(rank));
  return stack(values);
}

}  // namespace

TEST_CASE("The group is what the launcher started, or else this process alone") {
  const char* launched = std::getenv("OMPI_COMM_WORLD_SIZE");
  CHECK(world().size() == (launched ? std::atoi(launched) : 1));
  CHECK((world().local_size() == world().size() && world().local_rank() == world().rank()));
  CHECK(world().all_gather(tensor(int64_t{world().rank()})).equal(arange(world().size())));
}

TEST_CASE("Each collective takes every dtype and layout, on every device", "[devices]") {
  const auto group = world();
  const int rank = group.rank(), last = group.size() - 1;
  const Tensor all = all_values();
  sim::set_delays(200, rank);
  for (const Device device : devices())
    for (const ScalarType dtype : {kFloat, kDouble, kHalf, kBFloat16, kLong, kInt, kShort, kChar, kByte}) {
      INFO(device << " " << dtype);
      const auto own = [&] { return values_on(rank).to(device, dtype).t().contiguous().t(); };
      const auto is = [&](const Tensor& result, const Tensor& expected) {
        return result.device() == device && result.scalar_type() == dtype && result.cpu().equal(expected.to(dtype));
      };
      const Tensor summed = own();
      CHECK(group.all_reduce(summed).is_same(summed));
      CHECK(is(summed, all.sum(0)));
      CHECK(is(group.all_reduce(own(), ReduceOp::Product), all.prod(0)));
      CHECK(is(group.all_reduce(own(), ReduceOp::Min), all.amin(0)));
      CHECK(is(group.all_reduce(own(), ReduceOp::Max), all.amax(0)));
      CHECK(is(group.broadcast(own(), last), all[last]));
      CHECK(is(group.all_gather(own()), all.flatten(0, 1)));
      CHECK(is(group.reduce_scatter(own()), all.sum(0).chunk(group.size())[rank]));
      if (isFloatingType(dtype)) CHECK(is(group.all_reduce(own(), ReduceOp::Mean), all.to(kDouble).mean(0)));
    }
  sim::set_delays(0);
}

TEST_CASE("Collectives take bools, empty tensors and long ones, and a mean does not overflow 16 bits") {
  const auto group = world();
  CHECK(group.all_reduce(tensor(group.rank() == 0), ReduceOp::Max).item<bool>());
  CHECK(group.all_reduce(tensor(group.rank() == 0), ReduceOp::Min).item<bool>() == (group.size() == 1));
  CHECK(group.all_gather(empty({2, 0})).sizes() == IntArrayRef{2 * group.size(), 0});
  CHECK(holds(group.all_reduce(full({1}, 60'000, kHalf), ReduceOp::Mean), {60'000}));
  const Tensor ramp = arange(300'001, kDouble);
  CHECK(group.all_reduce(ramp.clone()).equal(ramp * group.size()));
  CHECK(same_on_every_rank(group.all_reduce(sample({300'001}, group.rank()).to(kFloat))));
}

TEST_CASE("An extreme is NaN whichever rank holds the NaN", "[devices]") {
  const auto group = world();
  const double nan = std::numeric_limits<double>::quiet_NaN(), infinity = std::numeric_limits<double>::infinity();
  const double rank = group.rank(), last = group.size() - 1;
  for (const Device device : devices())
    for (const ScalarType dtype : {kFloat, kDouble, kBFloat16})
      for (int holder = 0; holder < group.size(); ++holder) {
        const double odd = rank == holder ? nan : infinity;
        const auto own = [&] { return constant({odd, -odd, -1.5 - rank, rank - 1, -infinity}).to(device, dtype); };
        CHECK(holds(group.all_reduce(own(), ReduceOp::Max), {nan, nan, -1.5, last - 1, -infinity}));
        CHECK(holds(group.all_reduce(own(), ReduceOp::Min), {nan, nan, -1.5 - last, -1, -infinity}));
      }
}

TEST_CASE("Started collectives end by themselves, and can be waited for in any order", "[devices]") {
  const auto group = world();
  for (const Device device : devices()) {
    const Tensor own = values_on(group.rank()).to(device), summed = own.clone(), received = own.clone();
    const std::vector works{group.all_reduce_async(summed), group.broadcast_async(received),
                            group.all_gather_async(own), group.reduce_scatter_async(own, ReduceOp::Max)};
    while (!works[3].is_completed()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    CHECK(works[3].wait().cpu().equal(all_values().amax(0).chunk(group.size())[group.rank()]));
    CHECK(works[2].wait().cpu().equal(all_values().flatten(0, 1)));
    CHECK((works[1].wait().is_same(received) && received.cpu().equal(values_on(0))));
    CHECK((works[0].wait().is_same(works[0].wait()) && summed.cpu().equal(all_values().sum(0))));
  }
}

TEST_CASE("A duplicate has an order of its own") {
  const auto group = world(), other = group.duplicate();
  const bool odd = group.rank() % 2;
  const auto first = (odd ? group : other).all_reduce_async(full({1}, odd ? 1.0 : 10.0));
  const Tensor second = (odd ? other : group).all_reduce(full({1}, odd ? 10.0 : 1.0));
  CHECK(holds(odd ? first.wait() : second, {1.0 * group.size()}));
  CHECK(holds(odd ? second : first.wait(), {10.0 * group.size()}));
}

TEST_CASE("Collectives have the first and second derivatives of the sum of the ranks' losses") {
  const auto group = world();
  const int ranks = group.size();
  using Function = std::function<Tensor(const Tensor&)>;
  using Twin = std::function<Tensor(const Tensor& all, int rank)>;
  const std::vector<std::pair<Function, Twin>> cases{
      {[&](const Tensor& x) { return group.all_reduce(x.clone()); }, [](const Tensor& all, int) { return all.sum(0); }},
      {[&](const Tensor& x) { return group.all_reduce(x.clone(), ReduceOp::Mean); },
       [](const Tensor& all, int) { return all.mean(0); }},
      {[&](const Tensor& x) { return group.broadcast(x.clone(), ranks - 1); },
       [&](const Tensor& all, int) { return all[ranks - 1]; }},
      {[&](const Tensor& x) { return group.all_gather(x); }, [](const Tensor& all, int) { return all.flatten(); }},
      {[&](const Tensor& x) { return group.all_gather(x[0]); }, [](const Tensor& all, int) { return all.t()[0]; }},
      {[&](const Tensor& x) { return group.reduce_scatter(x, ReduceOp::Mean); },
       [&](const Tensor& all, int rank) { return all.mean(0).chunk(ranks)[rank]; }}};
  const auto loss_on = [](int rank, const Tensor& y) { return (y * (rank + 1)).sin().sum(); };
  const auto derivatives = [](const Tensor& loss, const Tensor& x) {
    const Tensor first = autograd::grad({loss}, {x}, {}, true, true)[0];
    return stack({first, autograd::grad({first.square().sum()}, {x})[0]}, -1);
  };
  for (const auto& [function, twin] : cases) {
    const Tensor all = sample({ranks, 12}).requires_grad_(), own = all[group.rank()].detach().requires_grad_();
    Tensor total = zeros({}, kDouble);
    for (int rank = 0; rank < ranks; ++rank) total = total + loss_on(rank, twin(all, rank));
    CHECK(close(derivatives(loss_on(group.rank(), function(own)), own), derivatives(total, all)[group.rank()], 1e-10));
  }
}

TEST_CASE("Bad arguments are refused before anything is sent") {
  const auto group = world();
  const Tensor leaf = ones({12}, requires_grad());
  CHECK_REFUSED(group.all_reduce({}), TypeError, "all_reduce", "undefined");
  CHECK_REFUSED(group.broadcast(ones({1}), group.size()), ValueError, "broadcast", line(__LINE__), "root");
  CHECK_REFUSED(group.all_reduce(arange(2), ReduceOp::Mean), TypeError, "int64 [2]");
  CHECK_REFUSED(group.all_reduce(ones({1}), static_cast<ReduceOp>(9)), ValueError, "9");
  CHECK_REFUSED(group.reduce_scatter(ones({})), ShapeError, "equal parts");
  CHECK_REFUSED(group.all_gather(ones({1}).expand({int64_t{1} << 31})), ShapeError, "2147483648");
  CHECK_REFUSED(group.all_reduce(leaf), AutogradError, "leaf");
  CHECK_REFUSED(group.reduce_scatter(leaf, ReduceOp::Max), AutogradError, "Sum and Mean");
  CHECK_REFUSED(group.all_gather_async(leaf), AutogradError, "records nothing");
  CHECK_REFUSED(group.set_timeout(std::chrono::seconds(-1)), ValueError, "-1000");
  group.barrier();
}

TEST_CASE("Ranks that disagree all get an error that names both, and can go on") {
  const auto group = world();
  if (group.size() == 1) return;
  const bool odd_one = group.rank() == group.size() - 1;
  const std::string other = "rank " + std::to_string(group.size() - 1);
  const Tensor own = ones({odd_one ? 4 : 3});
  CHECK_REFUSED(group.all_reduce(own), DistributedError, "rank 0", "float32 [3]", other, "float32 [4]");
  CHECK(own.equal(ones_like(own)));

  const auto wait = [&] { group.barrier(); };
  const auto send = [&] { group.broadcast(ones({1})); };
  const std::string waits = "rank 0 calls barrier at " + line(__LINE__ - 2), sends = line(__LINE__ - 1);
  CHECK_REFUSED(odd_one ? send() : wait(), DistributedError, waits, other + " calls broadcast", sends);
  CHECK_REFUSED(group.broadcast(ones({1}), odd_one), DistributedError, "from rank 0", "from rank 1");
  CHECK_REFUSED(group.all_gather(ones({1}, odd_one ? kInt : kFloat)), DistributedError, "int32");
  CHECK(holds(group.all_reduce(ones({1})), {1.0 * group.size()}));
}
