// Cost follows the work, not the table. It is measured in bytes, which unlike time do not depend on the machine.

#include <torch/torch.h>

#include "support/results.h"

using namespace pullback;
using namespace testing;

namespace {

constexpr int64_t kRows = 20000, kWidth = 16;

struct Write {
  const char* text;
  void (*run)(const Tensor& table, const Tensor& at, const Tensor& rows);
};
#define WRITE(...)                                                           \
  Write {                                                                    \
#__VA_ARGS__, [](const Tensor& table, [[maybe_unused]] const Tensor& at, \
                     [[maybe_unused]] const Tensor& rows) { __VA_ARGS__; }   \
  }

Tensor each_column(const Tensor& at) { return at.unsqueeze(1).expand({-1, kWidth}); }

const Write kWrites[] = {
    WRITE(table.index_add_(0, at, rows, 2)),
    WRITE(table.t().index_add_(1, at, rows.t())),
    WRITE(table.index_copy_(0, at, rows)),
    WRITE(table.index_fill_(0, at, rows[0][0])),
    WRITE(table.index_put_({at}, rows)),
    WRITE(table.index_put_({at}, rows, true)),
    WRITE(table.index_put_({at, at}, rows.select(1, 0), true)),
    WRITE(table.index_reduce_(0, at, rows, "prod")),
    WRITE(table.index_reduce_(0, at, rows, "mean", false)),
    WRITE(table.scatter_(0, each_column(at), rows)),
    WRITE(table.scatter_(0, each_column(at), rows, "multiply")),
    WRITE(table.scatter_add_(0, each_column(at), rows)),
    WRITE(table.scatter_add_(1, each_column(at), rows)),
    WRITE(table.scatter_reduce_(0, each_column(at), rows, "amax")),
    WRITE(table.scatter_reduce_(0, each_column(at), table.slice(0, 4, 7), "amin", false)),
    WRITE(table.put_(at, rows.select(1, 0), true)),
    WRITE(table[3].mul_(rows[0])),
};

int64_t peak_during(FunctionRef<void()> work) {
  reset_peak_memory();
  const int64_t before = memory_stats().in_use;
  work();
  return memory_stats().peak - before;
}

Tensor values(IntArrayRef sizes, uint64_t seed, ScalarType dtype) { return sample(sizes, seed, 0, 9).to(dtype); }

}  // namespace

TEST_CASE("a write to a few rows of a large table costs those rows, and does what it does to a small one") {
  const Tensor at = tensor({3, 1, 3});
  for (const ScalarType dtype : {kFloat, kBFloat16, kInt, kByte}) {
    const Tensor start = values({kRows, kWidth}, 1, dtype), seed = values({kRows, kWidth}, 2, dtype);
    for (const Write& write : kWrites)
      for (const bool recorded : {false, isFloatingType(dtype)}) {
        INFO(write.text << " in " << dtype << (recorded ? ", recorded" : ""));
        const Tensor rows = values({3, kWidth}, 3, dtype).requires_grad_(recorded);
        const Tensor leaf = start.detach().requires_grad_(recorded);
        const Tensor large = leaf.clone(), small = leaf.slice(0, 0, 8).clone();
        CHECK(peak_during([&] { write.run(large, at, rows); }) < kRows * kWidth / 2);
        write.run(small, at, rows);
        const Tensor expected = cat({small, leaf.slice(0, 8)});
        CHECK(same_bits(large, expected));
        if (!recorded) continue;
        const auto slopes = [&](const Tensor& y) {
          return autograd::grad({y}, {leaf, rows}, {seed}, true, false, true);
        };
        const auto got = slopes(large), wanted = slopes(expected);
        CHECK(got[0].equal(wanted[0]));
        CHECK((!wanted[1].defined() || got[1].equal(wanted[1])));
      }
  }
}

TEST_CASE("a refused write to a large table changes nothing") {
  const Tensor rows = ones({2, kWidth}, kBFloat16).requires_grad_(), table = zeros({kRows, kWidth}, kBFloat16);
  const Tensor weight = table.detach().requires_grad_(), at = tensor({0, 1});
  check_refusals({
      {CALL(table.index_add_(0, tensor({0, -1}), rows)), "index -1"},
      {CALL(table.index_reduce_(0, at, rows, "median")), "median"},
      {CALL(weight.index_add_(0, at, rows)), "leaf"},
      {CALL(weight.index_reduce_(0, at, rows, "amax")), "leaf"},
      {CALL(table[0].expand_as(table).index_put_({at}, rows)), "share memory"},
  });
  CHECK((table._version() == 0 && !table.requires_grad() && !table.any().item<bool>()));
}

TEST_CASE("backward through a loop of writes to a table keeps one gradient for it") {
  const Tensor table = zeros({kRows, kWidth}), row = ones({1, kWidth}, requires_grad());
  for (int64_t i = 0; i < 10; ++i) {
    table.index_put_({tensor({i})}, row).index_add_(0, tensor({i + 1}), row);
    table[i + 20].add_(row[0]).mul_(2);
  }
  const Tensor loss = table.sum();
  CHECK(peak_during([&] { loss.backward(); }) < table.numel() * 6);
  CHECK(holds(row.grad(), Values(kWidth, 10 + 1 + 20)));
}

TEST_CASE("backward through a loop of reads from a table keeps one gradient for it, and has the next derivative") {
  const Device device = GENERATE(Device(kCPU), Device(kSim, 0));
  const Tensor table = values({kRows, kWidth}, 1, GENERATE(kFloat, kBFloat16)).round().to(device).requires_grad_();
  const auto loss_of = [&](const Tensor& weight) {
    Tensor loss = weight.new_zeros({});
    for (int64_t i = 0; i < 4; ++i) {
      const Tensor at = tensor({i, i + 1, i}).to(device);
      loss = loss + (embedding(weight, at, 2) + weight.index({at}) + weight.gather(0, each_column(at))).square().sum();
    }
    return loss;
  };
  const Tensor loss = loss_of(table);
  CHECK(peak_during([&] { loss.backward(); }) < table.numel() * table.element_size() * 3 / 2);
  const Tensor expected = loss_of(table.slice(0, 0, 8));
  const auto slope = [&](const Tensor& y) { return autograd::grad({y.sum()}, {table}, {}, true, true)[0]; };
  CHECK(table.grad().allclose(slope(expected), 0.02));
  CHECK(slope(slope(loss_of(table))).allclose(slope(slope(expected)), 0.02));
}

TEST_CASE("reading a few rows of a large table costs those rows") {
  const Tensor words = tensor({5, 900, 5}), offsets = tensor({0, 1});
  for (const Tensor& table : {values({kRows, kWidth}, 1, kBFloat16), values({kWidth, kRows}, 1, kFloat).t()}) {
    table.requires_grad_();
    Tensor sums;
    CHECK(peak_during([&] {
            for (const int64_t mode : {2, 1, 0}) sums = std::get<0>(embedding_bag(table, words, offsets, true, mode));
            table.index_select(0, words), table.gather(0, each_column(words)), table.take(words);
            embedding_renorm_(table, words, 100, 2);
          }) < kRows * kWidth / 2);
    CHECK(sums.equal(stack({table[5], table[900] + table[5]})));
  }
}

TEST_CASE("a long signal is padded as its ends would be") {
  constexpr int64_t kLength = 100000, kEnd = 20;
  const Tensor signal = sample({2, 2, kLength}).requires_grad_();
  const auto ends = [](const Tensor& x, int64_t count) { return cat({x.slice(2, 0, count), x.slice(2, -count)}, 2); };
  for (const char* mode : {"reflect", "replicate", "circular"})
    for (const std::vector<int64_t>& amounts : {std::vector<int64_t>{7, 3, 1, 0}, {-2, 5, 0, 1}, {4, -3, 0, 0}}) {
      INFO(mode << " " << amounts[0]);
      const Tensor actual = ends(pad(signal, amounts, mode), 15),
                   expected = ends(pad(ends(signal, kEnd), amounts, mode), 15);
      CHECK(same_bits(actual, expected));
      const Tensor seed = sample(actual.sizes());
      CHECK(autograd::grad({actual}, {signal}, {seed})[0].allclose(autograd::grad({expected}, {signal}, {seed})[0]));
    }
}

TEST_CASE("a few long signals are pooled and resized as many are, which share one map") {
  const Tensor signal = sample({1, 1, 70001}).requires_grad_();
  const std::function<Tensor(const Tensor&)> ops[] = {
      [](const Tensor& x) { return avg_pool1d(x, 5, 2, 2, true, false); },
      [](const Tensor& x) { return adaptive_avg_pool1d(x, 2); },
      [](const Tensor& x) { return upsample_linear1d(x, {100000}, false); },
      [](const Tensor& x) {
        return upsample_nearest2d(x.unsqueeze(3), {3, 2});
      },
  };
  for (const auto& op : ops) {
    const Tensor few = op(signal), many = op(signal.expand({32, 1, -1})).slice(0, 0, 1), seed = sample(few.sizes());
    CHECK(few.allclose(many, 0, 1e-12));
    CHECK(autograd::grad({few}, {signal}, {seed})[0].allclose(autograd::grad({many}, {signal}, {seed})[0], 0, 1e-12));
  }
}

TEST_CASE("a multilabel margin loss forms no pairs of classes") {
  constexpr int64_t kClasses = 2000;
  const Tensor scores = zeros({1, kClasses}, requires_grad());
  const Tensor labels = arange(kClasses).masked_fill(arange(kClasses).ge(kClasses / 2), -1).unsqueeze(0);
  Tensor loss;
  CHECK(peak_during([&] { (loss = multilabel_margin_loss(scores, labels)).backward(); }) < 200 * kClasses);
  CHECK(holds(loss, {kClasses / 4.0}));
  CHECK(scores.grad().equal(labels.lt(0).to(kFloat).sub(0.5)));
}
