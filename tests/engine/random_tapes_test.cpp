// Seeded programs with views, writes and higher derivatives give the same bits with and without capture.

#include <torch/torch.h>

#include <random>
#include <vector>

#include "support/testing.h"

using namespace torch;

namespace {

using Tensors = std::vector<Tensor>;

/// The same program for one seed, whatever the values. All of its tensors have one shape.
class Program {
 public:
  Program(unsigned seed, const Tensors& inputs) : engine_(seed), values_(inputs) {}

  Tensors run(const Tensor& weight, const Tensor& state) {
    values_.push_back(weight * 1), values_.push_back(state.clone());
    for (int64_t steps = 5 + below(25); steps > 0; --steps) values_.push_back(step());
    Tensor loss = (any() * values_.back() * weight).sin().sum();
    for (int64_t order = below(3); order > 0; --order)
      loss = loss + autograd::grad({loss}, {weight}, {}, true, true)[0].tanh().mean();
    loss.backward();
    const NoGradGuard no_grad;
    state.slice(-1, 1).lerp_(any().slice(-1, 0, -1).to(state), 0.5);
    return {loss.detach(), any().detach(), any().detach().select(0, 0)};
  }

 private:
  int64_t below(int64_t bound) { return static_cast<int64_t>(engine_() % bound); }
  Tensor any() { return values_[values_.size() - 1 - below(below(2) ? 2 : std::ssize(values_))]; }

  Tensor step() {
    const Tensor a = any(), b = any();
    const int64_t dim = below(a.dim()), size = a.size(dim), part = 1 + below(size - 1);
    Tensor out;
    switch (below(15)) {
      case 0:
        return a * b;
      case 1:
        return (a - b * 0.5).tanh();
      case 2:
        return where(a > b, a, b.sigmoid());
      case 3:
        return a + b.narrow(dim, below(size), 1);
      case 4:
        return a - b.mean(dim, true);
      case 5:
        return a.transpose(0, -1).contiguous().transpose(0, -1).cos();
      case 6:
        out = a.clone();
        return out.narrow(dim, 0, part).add_(b.narrow(dim, size - part, part)), out;
      case 7:
        out = a * 1;
        return out.narrow(dim, size - part, part).copy_(out.narrow(dim, 0, part) * 2), out;
      case 8:
        return cat({a.narrow(dim, 0, part).relu(), b.narrow(dim, part, size - part)}, dim);
      case 9:
        return a.to(kBFloat16).mul(b.to(kBFloat16)).to(a);
      case 10:
        return dropout(a, 0.3, true) + rand_like(a);
      case 11:
        return a.gather(dim, b.argsort(dim));
      case 12:
        return a.softmax(dim) * (b > 0).to(kInt).add(1);
      case 13:
        out = zeros_like(a);
        return out.slice(dim, 0, size, 2).fill_(0.5), out.narrow(dim, 0, part).sub_(b.narrow(dim, 0, part)), out;
      default:
        return a.matmul(b.mT()).tanh().matmul(a) / 8;
    }
  }

  std::mt19937 engine_;
  Tensors values_;
};

}  // namespace

TEST_CASE("random programs are replayed to the same bits") {
  const std::vector<int64_t> shapes[] = {{3, 5}, {16, 16}, {37, 61}, {3, 9, 40}, {4, 1100}, {2, 3, 12, 24}, {150, 130}};
  for (unsigned seed = 0; seed < 140; ++seed) {
    CAPTURE(seed);
    const std::vector<int64_t>& shape = shapes[seed % std::size(shapes)];
    const TensorOptions options = dtype(seed % 3 ? kFloat : kDouble).device(seed % 10 ? Device(kCPU) : Device(kSim));
    const testing::ThreadCount threads(1 + static_cast<int>(seed % 4));
    Tensors outcomes[2];
    for (const bool is_captured : {false, true}) {
      manual_seed(seed);
      const Tensor weight = rand(shape, options).requires_grad_(), state = rand(shape, options);
      int runs = 0;
      const auto plain = [&](const Tensors& inputs) { return ++runs, Program(seed, inputs).run(weight, state); };
      const auto captured = capture(plain);
      Tensors inputs;
      for (int call = 0; call < 8; ++call) {
        inputs = {randn(shape, options), randn(shape, options)};
        for (const Tensor& result : is_captured ? captured(inputs) : plain(inputs))
          outcomes[is_captured].push_back(result.clone());
      }
      outcomes[is_captured].insert(outcomes[is_captured].end(), {weight.grad(), state});
      INFO(captured.report());
      CHECK((!is_captured || runs < 8));
    }
    CHECK(std::ranges::equal(outcomes[0], outcomes[1], testing::same_bits));
  }
}
