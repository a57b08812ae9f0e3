// Behaviour and small names of libtorch's that programs rely on.

#include <torch/torch.h>

#include "support/testing.h"

using testing::holds;
using torch::Tensor;

namespace {

struct Copies : torch::data::Dataset<Copies, int> {
  Copies() = default;
  Copies(const Copies& other) : Dataset(), copies(other.copies + 1) {}
  Copies(Copies&&) = default;
  int get(size_t) override { return copies; }
  std::optional<size_t> size() const override { return 8; }
  int copies = 0;
};

struct Positions : torch::data::Dataset<Positions, size_t> {
  size_t get(size_t index) override { return index; }
  std::optional<size_t> size() const override { return 12; }
};

struct Shared : c10::intrusive_ptr_target {
  explicit Shared(std::shared_ptr<int> token) : token(std::move(token)) {}
  std::shared_ptr<int> token;
};

}  // namespace

namespace own {
template <class T>
std::ostream& operator<<(std::ostream& stream, const std::vector<T>&) {
  return stream << "own";
}
}  // namespace own

TEST_CASE("at::autocast is set for each kind of device, and nests with the guard") {
  namespace autocast = at::autocast;
  const auto product_on = [](const char* device) {
    return torch::eye(2, device).mm(torch::eye(2, device)).scalar_type();
  };
  autocast::set_autocast_enabled(at::kSim, true);
  CHECK((product_on("cpu") == at::kFloat && product_on("sim") == at::kHalf));
  const Tensor narrow = torch::ones({2}, at::kHalf);
  CHECK((narrow.exp().dtype() == at::kHalf && narrow.sum().dtype() == at::kHalf &&
         narrow.to("sim").exp().dtype() == at::kFloat));
  {
    const torch::AutocastGuard guard(at::kBFloat16);
    CHECK((autocast::is_autocast_enabled(at::kCPU) && autocast::get_autocast_dtype(at::kSim) == at::kBFloat16));
  }
  CHECK((product_on("cpu") == at::kFloat && product_on("sim") == at::kHalf));
  autocast::set_autocast_dtype(at::kSim, at::kBFloat16);
  CHECK(product_on("sim") == at::kBFloat16);
  CHECK_REFUSED(autocast::set_autocast_dtype(at::kSim, at::kLong), TypeError, "int64");
  autocast::set_autocast_enabled(at::kSim, false);
  CHECK((!torch::AutocastGuard::is_enabled() && autocast::get_autocast_dtype(at::kSim) == at::kBFloat16));
  CHECK(autocast::cached_cast(at::kHalf, torch::ones({1}), at::kCPU).dtype() == at::kHalf);
  CHECK(autocast::cached_cast(at::kHalf, torch::ones({1})).dtype() == at::kFloat);
}

TEST_CASE("the op binary_cross_entropy ignores dimensions of size 1") {
  const Tensor p = testing::leaf({0.25, 0.5, 0.875}, {3, 1}), labels = testing::constant({0, 1, 1});
  const Tensor terms = torch::binary_cross_entropy(p, labels, {}, at::Reduction::None);
  CHECK((terms.sizes() == p.sizes() && holds(terms, {-std::log(0.75), -std::log(0.5), -std::log(0.875)})));
  CHECK(holds(torch::autograd::grad({terms.sum()}, {p})[0], {1 / 0.75, -2, -1 / 0.875}));
  CHECK_REFUSED(torch::binary_cross_entropy(p, labels.slice(0, 1)), ShapeError, "[2]", "[3, 1]");
  CHECK_REFUSED(torch::nn::functional::binary_cross_entropy(p, labels), ShapeError, "[3, 1]");
}

TEST_CASE("a seed may have leading dimensions of size 1, and is left alone") {
  const Tensor w = testing::leaf({1, 2}), minus_one = testing::constant({-1}), row = testing::constant({3, 4}, {1, 2});
  w.backward(row);
  w.sum().backward(minus_one);
  CHECK((w.grad().sizes() == w.sizes() && holds(w.grad(), {2, 3}) && holds(row, {3, 4})));
  CHECK_REFUSED(w.sum().backward(row), ShapeError, "[1, 2]");
  CHECK_REFUSED(w.backward(row.t()), ShapeError, "[2, 1]");
}

TEST_CASE("set_requires_grad(false) passes over a result, which requires_grad_ refuses") {
  const Tensor result = testing::leaf({1}) * 2;
  CHECK(result.set_requires_grad(false).requires_grad());
  CHECK_REFUSED(result.requires_grad_(false), AutogradError, "detach");
}

TEST_CASE("Adagrad's state can be edited before the first step, and gives way to a new shape") {
  const Tensor w = testing::leaf({1, 1}), resized = testing::leaf({1});
  torch::optim::Adagrad adagrad(std::vector{w, resized},
                                torch::optim::AdagradOptions(1).initial_accumulator_value(3).eps(0));
  auto& state = static_cast<torch::optim::AdagradParamState&>(*adagrad.state().at(w.unsafeGetTensorImpl()));
  CHECK((state.step() == 0 && holds(state.sum(), {3, 3})));
  state.sum()[1] = 15;
  resized.set_data(testing::constant({1, 1, 1}));
  (w.sum() + resized.sum()).backward();
  adagrad.step();
  CHECK((holds(w, {0.5, 0.75}) && holds(resized, {0.5, 0.5, 0.5})));
}

TEST_CASE("each worker has a dataset that was copied once") {
  const size_t workers = GENERATE(0, 1, 3);
  const auto loader = torch::data::make_data_loader(Copies(), torch::data::DataLoaderOptions(1).workers(workers));
  for (const auto& batch : *loader) CHECK(batch[0] == (workers > 0));
}

TEST_CASE("a loop over a loader goes on, and saves its own place, after a look at a batch") {
  const auto options = torch::data::DataLoaderOptions(2).workers(GENERATE(0, 2));
  const auto loader = torch::data::make_data_loader(Positions(), options);
  std::vector<size_t> seen;
  std::stringstream file;
  for (const auto& batch : *loader) {
    seen.insert(seen.end(), batch.begin(), batch.end());
    CHECK(loader->begin()->size() == 2);
    if (seen.size() == 4) torch::save(*loader, file);
  }
  CHECK((seen.size() == 12 && std::set(seen.begin(), seen.end()).size() == 12));
  torch::load(*loader, file);
  std::vector<size_t> rest;
  for (const auto& batch : *loader) rest.insert(rest.end(), batch.begin(), batch.end());
  CHECK(rest == std::vector(seen.begin() + 4, seen.end()));
}

TEST_CASE("an index may be a list of optional tensors, and may not be empty") {
  const Tensor x = torch::arange(6).view({2, 3});
  const c10::List<std::optional<Tensor>> columns{std::nullopt, torch::tensor({2})};
  CHECK(holds(x.index(columns), {2, 5}));
  CHECK(holds(torch::index_put(x, columns, torch::tensor(9), true), {0, 1, 11, 3, 4, 14}));
  const std::vector<torch::indexing::TensorIndex> nothing;
  CHECK_REFUSED(x.index(nothing), IndexError, "empty");
  CHECK_REFUSED(x.index_put_(nothing, 0), IndexError, "empty");
  CHECK_REFUSED(x.index_put_(nothing, x + 1), IndexError, "empty");
  CHECK(holds(x, {0, 1, 2, 3, 4, 5}));
}

TEST_CASE("an image of bytes is resized to bytes") {
  namespace F = torch::nn::functional;
  const Tensor image = torch::tensor({0, 255, 7, 100}, at::kByte).view({1, 1, 2, 2});
  const Tensor resized = F::interpolate(
      image, F::InterpolateFuncOptions().size(std::vector<int64_t>{3, 3}).mode(torch::kBilinear).align_corners(false));
  CHECK((resized.dtype() == at::kByte && holds(resized, {0, 128, 255, 4, 91, 178, 7, 54, 100})));
}

TEST_CASE("standard containers print as under libtorch") {
  CHECK(c10::str(std::vector<int64_t>{1, 2}, "; ", std::map<int, std::set<char>>{{1, {'a', 'b'}}}) == "1 2; (1, a b)");
  CHECK(c10::str(std::vector<int>(101, 7)).ends_with("7 7 ..."));
  using own::operator<<;
  std::ostringstream text;
  text << std::vector<short>{1};
  CHECK(text.str() == "own");
  STATIC_REQUIRE(!pullback::detail::Streamable<std::vector<Positions>>);
}

TEST_CASE("an intrusive_ptr holds a node, a tuple or an object") {
  const c10::intrusive_ptr<torch::autograd::Node> node = testing::leaf({1}).exp().grad_fn();
  CHECK(node->name() == "ExpBackward0");
  const c10::intrusive_ptr<c10::ivalue::Tuple> tuple = c10::ivalue::Tuple::create(1, "two");
  CHECK(c10::IValue(tuple).toTuple()->elements()[1].toStringRef() == "two");
  const auto token = std::make_shared<int>();
  c10::intrusive_ptr<c10::intrusive_ptr_target> object = c10::make_intrusive<Shared>(token);
  CHECK((c10::intrusive_ptr(object).use_count() == 2 && token.use_count() == 2));
  object.reset();
  CHECK(token.use_count() == 1);
}

TEST_CASE("the small names") {
  const Tensor x = testing::leaf({1, 2}) * 1, bits = torch::tensor({1, 2});
  CHECK((c10::str(x.type()) == "CPUDoubleType" && bits.to(x.type()).type() == x.type()));
  CHECK((x.dtype() == caffe2::TypeMeta::Make<double>() && !x.dtype().Match<float>()));
  const Tensor variable = torch::autograd::make_variable(x, true);
  CHECK((variable.is_leaf() && variable.requires_grad() && variable.data_ptr() == x.data_ptr() &&
         !x.tensor_data().requires_grad()));
  CHECK((holds(bits.__ior__(4), {5, 6}) && holds(bits.__lshift__(bits - 4), {10, 24})));
  CHECK((x.expect_contiguous()->is_same(x) && x.expand({2, 2}).expect_contiguous()->is_contiguous()));
  CHECK(Tensor().is_contiguous());
  CHECK(c10::OptionalArrayRef<double>({0.5, 2.0}).value()[1] == 2);
  CHECK(holds(torch::special::expit(x), testing::values_of(x.sigmoid())));
  const torch::nn::GRU gru(torch::nn::GRUOptions(3, 4).bidirectional(true));
  CHECK((gru->options_base.hidden_size() == 4 && gru->options_base.bidirectional() &&
         gru->options_base.mode() == torch::kGRU));
  CHECK(torch::nn::LSTMCell(3, 4)->options_base.num_chunks() == 4);
  CHECK_REFUSED(at::globalContext().setFloat32MatmulPrecision("low"), ValueError, "low");
  try {
    x.item();
    FAIL("no exception");
  } catch (const c10::Error& error) {
    CHECK(testing::mentions(error.backtrace()->get(), {"behaviour_test.cpp:" + std::to_string(__LINE__ - 3)}));
  }
}
