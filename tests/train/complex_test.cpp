#include <complex>
#include <sstream>

#include "pullback/pullback.h"
#include "support/folder.h"
#include "support/testing.h"

namespace {

using namespace pullback;
using namespace testing;

// Complex weights, or their pairs, after some steps on one loss.
template <class Optimizer>
Tensor fitted_pairs(bool as_complex_numbers, double rate) {
  const Tensor pairs = sample({2, 3, 2}), target = view_as_complex(sample({2, 3, 2}, 2));
  const Tensor weight = (as_complex_numbers ? view_as_complex(pairs).clone() : pairs).requires_grad_();
  Optimizer optimizer({weight}, rate);
  for (int step = 0; step < 3; ++step)
    optimizer.step([&] {
      optimizer.zero_grad();
      const Tensor loss =
          ((as_complex_numbers ? weight : view_as_complex(weight)).square() - target).abs().square().sum();
      loss.backward();
      if constexpr (!std::is_same_v<Optimizer, optim::LBFGS>) nn::utils::clip_grad_norm_(weight, 1);
      return loss;
    });
  return as_complex_numbers ? view_as_real(weight) : weight;
}

template <class Optimizer>
bool treats_parts_as_parameters(double rate = 0.05) {
  return close(fitted_pairs<Optimizer>(true, rate), fitted_pairs<Optimizer>(false, rate));
}

}  // namespace

TEST_CASE("an optimizer moves a complex parameter as it would its pairs") {
  CHECK(treats_parts_as_parameters<optim::SGD>());
  CHECK(treats_parts_as_parameters<optim::AdamW>());
  CHECK(treats_parts_as_parameters<optim::RMSprop>());
  CHECK(treats_parts_as_parameters<optim::Adagrad>());
  CHECK(treats_parts_as_parameters<optim::LBFGS>(0.01));
}

TEST_CASE("a complex module converts, trains, and is saved with its optimizer") {
  nn::Linear layer(3, 2), other(3, 2);
  for (nn::Linear* each : {&layer, &other}) (*each)->to(kComplexFloat), (*each)->to(kDouble);
  REQUIRE(layer->weight.scalar_type() == kComplexDouble);
  optim::Adam optimizer(layer->parameters()), resumed(other->parameters());
  const auto step = [](nn::Linear& net, optim::Adam& adam) {
    adam.zero_grad();
    net(view_as_complex(sample({4, 3, 2}))).abs().sum().backward();
    adam.step();
  };
  step(layer, optimizer);
  std::stringstream weights, state;
  save(layer, weights), save(optimizer, state), load(other, weights), load(resumed, state);
  step(layer, optimizer), step(other, resumed);
  CHECK((equal(layer->weight, other->weight) && imag(other->weight).ne(0).all().is_nonzero()));
}

TEST_CASE("complex tensors pass through pickles, NumPy's files and DLPack") {
  const Folder folder;
  for (const ScalarType dtype : {kComplexFloat, kComplexDouble}) {
    const Tensor z = view_as_complex(sample({2, 3, 2})).to(dtype).t();
    Tensor loaded;
    save_npy(z, folder / "z.npy"), load(loaded, folder / "z.npy");
    for (const Tensor& copy : {loaded, pickle_load(pickle_save(z)).toTensor(), fromDLPack(toDLPack(z))})
      CHECK((copy.scalar_type() == dtype && equal(copy, z)));
  }
}
