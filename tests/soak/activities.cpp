#include "soak/activities.h"

namespace soak {
namespace {

namespace nn = torch::nn;
using torch::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

bool same(const Tensor& a, const Tensor& b) { return torch::equal(a.cpu(), b.cpu()); }

// From small buffers of the pool to large ones of the cache, which are also shared among threads in loops.
Tensor any_leaf(Workplace& place) {
  const int64_t size = 1 + place.below(size_t{2} << place.below(17));
  return torch::rand({size}, place.any_device()).requires_grad_();
}

// The other threads draw from the default generator too, so whatever must repeat has its own.
nn::Sequential network(const torch::Generator& generator, int64_t width) {
  nn::Sequential model(nn::Conv2d(nn::Conv2dOptions(2, width, 3).padding(1)), nn::BatchNorm2d(width), nn::ReLU(),
                       nn::MaxPool2d(2), nn::Flatten(), nn::Linear(16 * width, 4));
  const torch::NoGradGuard no_grad;
  for (const Tensor& parameter : model->parameters()) parameter.copy_(torch::randn(parameter.sizes(), generator) / 4);
  return model;
}

bool train(Workplace& place) {
  const uint64_t seed = place.random();
  const int64_t width = 1 + place.below(12), batch = 2 + place.below(14), steps = 3 + place.below(5);
  const auto weights_on = [&](torch::Device device, bool captures) {
    const torch::Generator generator(seed);
    nn::Sequential model = network(generator, width);
    model->to(device);
    torch::optim::Adam optimizer(model->parameters());
    const auto learn = [&](const Tensor& images, const Tensor& labels) {
      optimizer.zero_grad();
      nn::functional::cross_entropy(model->forward(images), labels).backward();
      optimizer.step();
    };
    const auto captured = torch::capture(learn);
    for (int step = 0; step < steps; ++step) {
      const Tensor images = torch::randn({batch, 2, 8, 8}, generator), labels = torch::randint(4, {batch}, generator);
      captures ? captured(images.to(device), labels.to(device)) : learn(images.to(device), labels.to(device));
    }
    return nn::utils::parameters_to_vector(model->parameters());
  };
  return same(weights_on(torch::kCPU, false), weights_on(place.any_device(), steps > 4));
}

// The segment must draw the same mask again, whatever the other threads have drawn since.
bool draw(Workplace& place) {
  const Tensor x = any_leaf(place);
  const Tensor y = torch::checkpoint([](const Tensor& in) { return torch::dropout(in, 0.5, true); }, x);
  y.sum().backward();
  return same(x.grad() * x, y) && same(std::get<0>(torch::randperm(100).sort()), torch::arange(100));
}

// Each example's gradient, and a tangent, of a sum of squares. Small whole numbers keep them exact.
bool transform(Workplace& place) {
  namespace func = torch::func;
  const torch::Device device = place.any_device();
  const int64_t count = 1 + place.below(40), size = 1 + place.below(300);
  const Tensor examples = torch::randint(5, {count, size}).to(device, torch::kFloat);
  const Tensor weight = torch::randint(5, {size}).to(device, torch::kFloat).requires_grad_();
  const auto loss = [&](const Tensor& x) { return (x * x * weight).sum(); };
  const Tensor gradients = func::vmap(func::grad(loss))(examples);
  gradients.sum().backward();
  const Tensor tangent = std::get<1>(func::jvp(loss, examples[0], torch::ones({size}, device)));
  return same(gradients, examples * weight * 2) && same(weight.grad(), examples.sum(0) * 2) &&
         same(tangent, gradients[0].sum());
}

bool load_data(Workplace& place) {
  namespace data = torch::data;
  const int64_t count = 1 + place.below(60), wanted = place.below(4) ? count : place.below(count);
  auto examples =
      data::datasets::TensorDataset(torch::arange(count)).map(data::transforms::Stack<data::TensorExample>());
  const auto options = data::DataLoaderOptions(1 + place.below(8)).workers(place.below(3));
  const auto loader = data::make_data_loader(std::move(examples), options);
  Tensor times_seen = torch::zeros({count}, torch::kLong);
  for (const auto& batch : *loader) {
    times_seen += torch::bincount(batch.data, {}, count);
    if (times_seen.sum().item<int64_t>() > wanted) break;
  }
  return times_seen.max().item<int64_t>() == 1 && times_seen.sum().item<int64_t>() >= wanted;
}

bool save(Workplace& place) {
  const torch::Generator generator(place.random());
  const int64_t width = 1 + place.below(32);
  nn::Sequential written = network(generator, width), read = network(generator, width);
  written->to(place.any_device()), read->to(place.any_device());
  torch::save(written, place.file);
  torch::load(read, place.file);
  return same(nn::utils::parameters_to_vector(written->parameters()),
              nn::utils::parameters_to_vector(read->parameters()));
}

// Doubles its input `depth` times. Its backward runs another backward, perhaps on another device, and so on down.
struct Nested : torch::autograd::Function<Nested> {
  static Tensor forward(AutogradContext* context, const Tensor& x, int64_t depth) {
    context->saved_data["depth"] = depth;
    return x * (1 << depth);
  }
  static variable_list backward(AutogradContext* context, variable_list grads) {
    const int64_t depth = context->saved_data["depth"].toInt();
    if (depth == 0) return {grads[0], Tensor()};
    const torch::AutoGradMode recording(true);
    const Tensor x = torch::zeros_like(grads[0]).requires_grad_();
    const Tensor inner = Nested::apply(depth % 2 ? x.cpu() : x, depth - 1).to(x.device());
    (inner * 2).backward(grads[0]);
    return {x.grad(), Tensor()};
  }
};

bool nest(Workplace& place) {
  const Tensor x = any_leaf(place);
  const int64_t depth = place.below(5);
  Nested::apply(x.to(place.any_device()), depth).sum().backward();
  return same(x.grad(), torch::full_like(x, 1 << depth));
}

// One of several branches throws while the others run. The leaf must then serve a second backward.
bool fail(Workplace& place) {
  struct Sabotage {};
  const Tensor x = any_leaf(place);
  const int64_t culprit = place.below(4);
  Tensor total = torch::zeros({});
  for (int branch = 0; branch < 4; ++branch) {
    const Tensor y = x.to(place.any_device()).tanh();
    if (branch == culprit) y.register_hook([](const Tensor&) -> Tensor { throw Sabotage(); });
    total = total + y.exp().sum().cpu();
  }
  try {
    total.backward();
    return false;
  } catch (const Sabotage&) {
    return same(torch::autograd::grad({(x * x).sum()}, {x})[0], x * 2);
  }
}

bool send(Workplace& place) {
  Mailbox::Letter letter{any_leaf(place), {}, {}};
  letter.squares = letter.leaf.square();
  if (!letter.leaf.is_cpu()) letter.computed.record(torch::current_stream(letter.leaf.device()));
  const std::lock_guard lock(place.mailbox.mutex);
  if (place.mailbox.letters.size() < 8) place.mailbox.letters.push_back(std::move(letter));
  return true;
}

bool receive(Workplace& place) {
  std::unique_lock lock(place.mailbox.mutex);
  if (place.mailbox.letters.empty()) return true;
  const Mailbox::Letter letter = std::move(place.mailbox.letters.back());
  place.mailbox.letters.pop_back();
  lock.unlock();
  if (!letter.leaf.is_cpu()) {
    const torch::Stream mine = torch::current_stream(letter.leaf.device());
    letter.computed.block(mine);
    letter.leaf.record_stream(mine), letter.squares.record_stream(mine);
  }
  letter.squares.to(place.any_device()).sum().backward();
  return same(letter.leaf.grad(), letter.leaf * 2);
}

constexpr Activity kActivities[] = {{"train", train},         {"draw", draw}, {"transform", transform},
                                    {"load data", load_data}, {"save", save}, {"nest", nest},
                                    {"fail", fail},           {"send", send}, {"receive", receive}};

}  // namespace

std::span<const Activity> activities() { return kActivities; }

}  // namespace soak
