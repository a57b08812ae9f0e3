// Random programs with views and in-place writes, against finite differences.
#include <torch/torch.h>

#include <random>

#include "support/testing.h"

namespace {

using torch::Tensor;
using torch::autograd::variable_list;

// The same seed makes the same choices, so gradcheck may run the program as often as it likes. Every value is a matrix.
class Program {
 public:
  Program(uint64_t seed, const variable_list& inputs) : random_(seed) {
    for (const Tensor& input : inputs) values_.push_back(input * 1);
    values_.push_back(torch::full({3, 3}, 0.5, torch::kDouble));  // A write can give it a history.
  }

  variable_list run() {
    for (int64_t steps = 4 + below(12); steps > 0; --steps) {
      const int64_t kind = below(3);
      if (kind == 0) values_.push_back(view_of(pick()));
      if (kind == 1) values_.push_back(result_from(pick()));
      if (kind == 2) write_into(pick());
    }
    for (Tensor& value : values_) value = value.flatten();
    return {torch::cat(values_).sin()};
  }

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  Tensor pick() { return values_[below(static_cast<int64_t>(values_.size()))]; }

  // Broadcasts to `x`, and may overlap it.
  Tensor partner_of(const Tensor& x) {
    const Tensor other = pick();
    const auto fit = [&](int64_t dim) { return other.size(dim) >= x.size(dim) ? x.size(dim) : 1; };
    return other.narrow(0, 0, fit(0)).narrow(1, other.size(1) - fit(1), fit(1));
  }

  Tensor view_of(const Tensor& x) {
    const int64_t dim = below(2), at = below(x.size(dim));
    switch (below(6)) {
      case 0:
        return x.t();
      case 1:
        return x.narrow(dim, at, 1 + below(x.size(dim) - at));
      case 2:
        return x.slice(dim, at, {}, 2);
      case 3:
        return x.select(dim, at).unsqueeze(below(2));
      case 4:
        return x.diagonal().unsqueeze(dim);
      default:
        return x.reshape({x.size(1), x.size(0)});
    }
  }

  // What backward saves is a copy, which no later write can spoil.
  Tensor result_from(const Tensor& x) {
    const Tensor y = partner_of(x);
    switch (below(6)) {
      case 0:
        return x - y;
      case 1:
        return x.clone() * y.tanh().clone();
      case 2:
        return x.clone().mm(x.clone().t()).tanh().clone();
      case 3:
        return x.softmax(below(2)).clone();
      case 4:
        return x.mean(below(2), true).expand_as(x) + y;
      default:
        return x.flip(below(2)).cumsum(1);
    }
  }

  void write_into(const Tensor& x) {
    const Tensor y = partner_of(x);
    switch (below(6)) {
      case 0:
        x.add_(y, 0.5);
        break;
      case 1:
        x.mul_(y.clone().cos());
        break;
      case 2:
        x.copy_(y);
        break;
      case 3:
        x.sin_();
        break;
      case 4:
        x.index_put_({torch::tensor({below(x.size(0))})}, y.sum(), /*accumulate=*/true);
        break;
      default:
        x.select(0, below(x.size(0))).fill_(0.25);
    }
  }

  std::mt19937_64 random_;
  variable_list values_;
};

}  // namespace

TEST_CASE("random graphs with views and writes have the right first and second derivatives") {
  for (uint64_t seed = 1; seed <= 300; ++seed) {
    const variable_list inputs{testing::sample({3, 4}, seed), testing::sample({4, 3}, seed + 1000).t()};
    const torch::autograd::GradcheckReport report =
        torch::autograd::check_gradients([seed](const variable_list& x) { return Program(seed, x).run(); }, inputs,
                                         torch::autograd::GradcheckOptions().order(2).fast_mode(true));
    INFO("seed " << seed << ": " << report.message);
    REQUIRE(report);
  }
}
