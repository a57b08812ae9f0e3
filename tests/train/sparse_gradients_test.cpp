#include <torch/torch.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <memory>
#include <sstream>
#include <thread>
#include <vector>

#include "support/standard_error.h"
#include "support/testing.h"

using namespace torch;
using namespace testing;

namespace {

using Tensors = std::vector<Tensor>;
using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(Tensors)>;

std::vector<Device> devices() {
  const char* wanted = std::getenv("PULLBACK_TEST_DEVICE");
  return wanted ? std::vector{Device(wanted)} : std::vector<Device>{kCPU, kSim};
}

template <class Optimizer, class Options>
MakeOptimizer maker(Options options) {
  return [=](Tensors parameters) { return std::make_unique<Optimizer>(std::move(parameters), options); };
}

Tensor new_table(Device device = kCPU, ScalarType dtype = kDouble) {
  return sample({9, 3}).to(device, dtype).requires_grad_();
}
Tensor some_rows(int seed, Device device = kCPU) { return sample({2, 4}, seed, 0, 6).to(device, kLong); }
Tensor looked_up(const Tensor& table, const std::vector<int64_t>& rows) {
  return embedding(table, tensor(rows), -1, false, true);
}

Tensor loss_of(const Tensor& table, const Tensor& rows, bool sparse, int64_t padding = -1) {
  return embedding(table, rows, padding, false, sparse).sin().sum() +
         embedding(table, rows[0], padding, false, sparse).square().sum();
}

}  // namespace

TEST_CASE("a sparse gradient lists the rows in use, but for the padding") {
  for (const Device device : devices()) {
    const Tensor table = new_table(device);
    (embedding(table, tensor({4, 1, 7, 4}).to(device), 1, false, true) * arange(4, table.options()).unsqueeze(1))
        .sum()
        .backward();
    const Tensor grad = table.grad();
    REQUIRE(grad.is_sparse());
    CHECK((grad.layout() == kSparse && grad.sizes() == table.sizes() && grad._nnz() == 3 && !grad.is_coalesced()));
    CHECK(holds(grad._indices(), {4, 7, 4}));
    CHECK_REFUSED(grad.indices(), ValueError, "coalesce()");
    CHECK(holds(grad.coalesce().indices(), {4, 7}));
    CHECK(holds(grad.coalesce().values(), {3, 3, 3, 2, 2, 2}));
    CHECK(holds(grad.to_dense().select(1, 2), {0, 0, 0, 0, 3, 0, 0, 2, 0}));
    CHECK((grad.clone().is_sparse() && grad.to(kCPU, kFloat).is_sparse() && grad.is_sparse()));
    grad._indices().fill_(100);
    CHECK(holds(grad._indices(), {4, 7, 4}));
    CHECK(grad.zero_()._nnz() == 0);
  }
  CHECK_REFUSED(ones(2).coalesce(), TypeError, "not sparse");
  CHECK_REFUSED(zeros(2, kSparse), ValueError, "kSparse");
}

TEST_CASE("whatever else takes a sparse gradient gets the dense one") {
  struct Scale : autograd::Function<Scale> {
    static Tensor forward(autograd::AutogradContext* ctx, const Tensor& x, const Tensor& by) {
      return ctx->save_for_backward({by}), x.clone();
    }
    static Tensors backward(autograd::AutogradContext* ctx, Tensors grads) {
      return {grads[0] * ctx->get_saved_variables()[0], {}};
    }
  };
  const auto gradient_of = [](const std::function<void(const Tensor&)>& backward) {
    const Tensor x = new_table();
    return backward(x), x.grad();
  };
  const std::function<Tensor(const Tensor&)> uses[] = {
      [](const Tensor& g) { return g * 2; },
      [](const Tensor& g) {
        return cat({g, g}).t();
      },
      [](const Tensor& g) { return g.data().mul_(3), g.detach().add_(1), g[2].fill_(5), g; },
      [](const Tensor& g) { return g.data_ptr<double>()[4] = 8, g; },
      [](const Tensor& g) { return g.accessor<double, 2>()[8][2] = 8, g; },
      [](const Tensor& g) { return g.to(kLong); },
      [](const Tensor& g) { return tensor(str(g).size() * 1.0); },
      [](const Tensor& g) {
        std::stringstream file;
        Tensor loaded;
        return save(g, file), load(loaded, file), loaded;
      },
      [&](const Tensor& g) { return gradient_of([&](const Tensor& x) { x.exp().backward(g); }); },
      [&](const Tensor& g) { return gradient_of([&](const Tensor& x) { Scale::apply(x, g).sum().backward(); }); },
      [&](const Tensor& g) {
        return gradient_of([&](const Tensor& x) {
          const Tensor y = x.exp();
          y.register_hook([&](const Tensor&) { return g; });
          y.sum().backward();
        });
      },
      [](const Tensor& g) {
        const auto twice = capture([](const Tensor& x) { return x * 2; });
        return twice(g), twice(g), twice(g), twice(g);
      }};
  const StandardError quiet;
  for (const auto& use : uses) {
    const auto result = [&](bool sparse) {
      return use(gradient_of([&](const Tensor& x) { loss_of(x, some_rows(1), sparse).backward(); })).to(kDouble);
    };
    INFO(&use - uses);
    CHECK(close(result(true), result(false)));
  }
}

TEST_CASE("dense terms, history and tables that are no leaves make the gradient dense") {
  const std::function<void(const Tensor&, bool)> programs[] = {
      [](const Tensor& x, bool sparse) { (loss_of(x, some_rows(1), sparse) + x.square().sum()).backward(); },
      [](const Tensor& x, bool sparse) {
        const Tensor first = x.square().sum() + x[1].sum();
        (first + loss_of(x, some_rows(1), sparse)).backward();
      },
      [](const Tensor& x, bool sparse) { loss_of(x, some_rows(1), sparse).backward(), x.sum().backward(); },
      [](const Tensor& x, bool sparse) { x.sum().backward(), loss_of(x, some_rows(1), sparse).backward(); },
      [](const Tensor& x, bool sparse) { loss_of(x * 2, some_rows(1), sparse).backward(); },
      [](const Tensor& x, bool sparse) { embedding(x, some_rows(1), -1, true, sparse).sum().backward(); },
      [](const Tensor& x, bool sparse) {
        (autograd::grad({loss_of(x, some_rows(1), sparse, 2)}, {x}, {}, true, true)[0] * x).square().sum().backward();
      }};
  for (const auto& program : programs) {
    const Tensor sparse = new_table(), dense = new_table();
    program(sparse, true), program(dense, false);
    INFO(&program - programs);
    CHECK(!sparse.grad().is_sparse());
    CHECK(close(sparse.grad(), dense.grad()));
  }
}

TEST_CASE("hooks, grad and anomaly mode see a sparse gradient, which stays bounded if it is never cleared") {
  const Tensor table = new_table();
  CHECK(autograd::grad({looked_up(table, {2}).sum()}, {table})[0].is_sparse());
  Tensor seen;
  const unsigned hook = table.register_hook([&](const Tensor& grad) { seen = grad; });
  {
    const autograd::DetectAnomalyGuard watching;
    looked_up(table, {2, 2}).sum().backward();
  }
  table.remove_hook(hook);
  for (int i = 0; i < 99; ++i) looked_up(table, {2, 2}).sum().backward();
  REQUIRE(table.grad().is_sparse());
  CHECK(table.grad()._nnz() <= 2 * table.size(0));
  CHECK(holds(table.grad().coalesce().values(), {200, 200, 200}));
  CHECK(holds(seen.coalesce().values(), {2, 2, 2}));
}

TEST_CASE("bags have sparse gradients in every mode, and a few rows of a large table give the same") {
  for (const Device device : devices())
    for (const int64_t mode : {0, 1, 2}) {
      std::vector<Tensors> outcomes;
      for (const auto& [height, sparse] : {std::pair(9, false), {9, true}, {20000, false}}) {
        const Tensor table = cat({sample({9, 3}), zeros({height - 9, 3}, kDouble)}).to(device).requires_grad_();
        const Tensor scales = mode == 0 ? sample({8}, 3).to(device).requires_grad_() : Tensor();
        const auto [bags, owners, sizes, winners] = embedding_bag(
            table, some_rows(2, device).flatten(), tensor({0, 3, 3}), false, mode, sparse, scales, false, 4);
        bags.sin().sum().backward();
        CHECK(table.grad().is_sparse() == sparse);
        outcomes.push_back({bags, winners, table.grad().to_dense().narrow(0, 0, 9), mode == 0 ? scales.grad() : sizes});
      }
      for (const Tensors& outcome : outcomes)
        for (size_t i = 0; i < outcome.size(); ++i) CHECK(close(outcome[i], outcomes[0][i]));
    }
}

TEST_CASE("optimizers, clipping and the scaler do with a sparse gradient what they do with the dense one") {
  using namespace optim;
  const MakeOptimizer makers[] = {maker<SGD>(SGDOptions(0.1)),
                                  maker<SGD>(SGDOptions(0.1).momentum(0.9)),
                                  maker<SGD>(SGDOptions(0.1).weight_decay(0.1)),
                                  maker<Adagrad>(AdagradOptions(0.1).lr_decay(0.1)),
                                  maker<Adagrad>(AdagradOptions(0.1).weight_decay(0.1)),
                                  maker<Adam>(AdamOptions(0.1)),
                                  maker<SparseAdam>(SparseAdamOptions(0.1))};
  for (const Device device : devices())
    for (const ScalarType dtype : {kDouble, kBFloat16})
      for (const MakeOptimizer& make : makers) {
        Tensor results[2];
        for (const bool sparse : {false, true}) {
          // Every other column, so that the rows are not dense.
          const Tensor table = sample({9, 6}).to(device, dtype).slice(1, 0, 6, 2).requires_grad_();
          const auto optimizer = make({table});
          GradScaler scaler;
          for (int step = 0; step < 4; ++step) {
            optimizer->zero_grad(step % 2);
            scaler.scale(loss_of(table, some_rows(step, device), sparse, 1)).backward();
            scaler.unscale_(*optimizer);
            if (step < 2) nn::utils::clip_grad_norm_(table, 1.5);
            if (step == 2) nn::utils::clip_grad_value_(table, 1.2);
            CHECK(scaler.step(*optimizer));
            scaler.update();
            CHECK(table.grad().is_sparse() == sparse);
          }
          results[sparse] = table;
        }
        INFO(&make - makers << " " << dtype << " " << device);
        CHECK(close(results[1], results[0], dtype == kDouble ? 1e-12 : 0x1p-7));
      }
}

TEST_CASE("the scaler skips a step whose sparse gradient overflows once its rows are added") {
  const Tensor table = new_table(kCPU, kFloat), before = table.detach().clone();
  optim::SGD optimizer({table}, 0.1);
  optim::GradScaler scaler;
  scaler.scale(looked_up(table, {3, 3}).sum() * 4e33).backward();
  CHECK(!scaler.step(optimizer));
  CHECK(same_bits(table.detach(), before));
}

TEST_CASE("SparseAdam moves and decays only the rows of each step, and resumes from a file") {
  const Tensor table = zeros({3, 1}, kDouble).requires_grad_();
  const auto take = [&](optim::SparseAdam& optimizer, int64_t row, double slope) {
    optimizer.zero_grad();
    (looked_up(table, {row}).sum() * slope).backward();
    optimizer.step();
  };
  optim::SparseAdam first({table}, optim::SparseAdamOptions(0.1).eps(0.01)), second({table});
  take(first, 0, 2), take(first, 1, 3);
  std::stringstream file;
  save(first, file), load(second, file);
  take(second, 0, 4);
  const auto move = [](int step, double mean, double square) {
    return -0.1 * std::sqrt(1 - std::pow(0.999, step)) / (1 - std::pow(0.9, step)) * mean / (std::sqrt(square) + 0.01);
  };
  CHECK(holds(table, {move(1, 0.2, 0.004) + move(3, 0.18 + 0.4, 0.003996 + 0.016), move(2, 0.3, 0.009), 0}));

  const Tensor bias = leaf({1, 2});
  bias.sum().backward();
  CHECK_REFUSED(optim::SparseAdam({bias}).step(), ShapeError, "SparseAdam", "[2]", "Adam");
}

TEST_CASE("threads may train one sparse table without locks") {
  const StandardError quiet;
  const Tensor table = zeros({500, 4}, kDouble).requires_grad_();
  std::vector<std::thread> threads;
  for (const int64_t own : {0, 1, 2})
    threads.emplace_back([&, own] {
      optim::SGD optimizer({table}, 1);
      for (int step = 0; step < 500; ++step) {
        looked_up(table, {own, own + 10}).sum().backward();
        optimizer.step();
        optimizer.zero_grad(step % 3 == 0);
      }
    });
  for (std::thread& thread : threads) thread.join();
  CHECK(table.detach().sum(1).count_nonzero().item<int64_t>() == 6);
}

TEST_CASE("a captured step with sparse gradients ends as the plain one does") {
  enum Variant { kPlain, kClipped, kReadsGradient, kClearsLast, kPadded, kKeepsHandle, kAccumulates, kCoalesces };
  const StandardError quiet;
  for (const Device device : devices())
    for (const Variant variant :
         {kPlain, kClipped, kReadsGradient, kClearsLast, kPadded, kKeepsHandle, kAccumulates, kCoalesces}) {
      Tensors outcomes[2];
      int runs = 0;
      for (const bool is_captured : {false, true}) {
        const Tensor table = new_table(device);
        optim::Adagrad optimizer({table}, 0.1);
        runs = 0;
        const auto plain = [&](const Tensor& rows) {
          ++runs;
          if (variant != kClearsLast && variant != kAccumulates) optimizer.zero_grad(variant != kKeepsHandle);
          Tensor result = loss_of(table, rows, true, variant == kPadded ? 2 : -1);
          result.backward();
          // Unoptimised, the inline form would count as reading the norm.
          if (variant == kClipped) nn::utils::detail::clip_grad_norm(table, 0.5, 2, false);
          optimizer.step();
          if (variant == kReadsGradient) result = table.grad().norm();
          if (variant == kCoalesces) result = table.grad().coalesce().values();
          if (variant == kClearsLast) optimizer.zero_grad();
          return result;
        };
        const auto captured = capture(plain);
        for (int step = 0; step < 12; ++step) {
          const Tensor rows = some_rows(step, device);
          outcomes[is_captured].push_back((is_captured ? captured(rows) : plain(rows)).detach());
          CHECK(table.grad().is_sparse() == (variant != kClearsLast && variant != kReadsGradient));
          if (table.grad().defined()) outcomes[is_captured].push_back(table.grad().to_dense());
        }
        outcomes[is_captured].push_back(table.detach());
      }
      INFO(variant << " " << device);
      CHECK(std::ranges::equal(outcomes[0], outcomes[1], same_bits));
      CHECK((runs < 8) == (variant <= kClearsLast));
    }
}

TEST_CASE("a replay keeps apart the equal sparse gradients of two tables") {
  const Tensors tables{new_table(), new_table()};
  const auto captured = capture([&](const Tensor& rows) {
    const Tensor loss =
        (embedding(tables[0], rows, -1, false, true) + embedding(tables[1], rows, -1, false, true)).sum();
    loss.backward();
    nn::utils::detail::clip_grad_norm(tables, 1, 2, false);
    return loss.detach();
  });
  const StandardError quiet;
  for (int step = 0; step < 8; ++step) {
    for (const Tensor& table : tables) table.mutable_grad().reset();
    captured(some_rows(step));
    CHECK(holds(tables[1].grad().to_dense().norm(), {std::sqrt(0.5)}, 1e-6));
  }
  CHECK(!mentions(captured.report(), {"of which 0 were"}));
}
