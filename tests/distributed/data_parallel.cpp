// Training on a share of each batch must give what one process gets on all of it.
#include "distributed/world.h"
#include "pullback/engine/profiler.h"
#include "pullback/train/nn/nn.h"
#include "pullback/train/optim/optim.h"

using namespace pullback;
using namespace testing;
using distributed::DistributedDataParallel;

namespace {

constexpr int kSteps = 50;
constexpr int64_t kBatch = 24, kWidth = 6;

// A few parameters to a bucket.
const auto kSmallBuckets = distributed::DistributedDataParallelOptions().bucket_bytes(400);

struct NetImpl : nn::Module {
  explicit NetImpl(int64_t width = kWidth) {
    for (size_t i = 0; i < 4; ++i) layers.push_back(register_module(std::to_string(i), nn::Linear(kWidth, width)));
  }
  Tensor through(const Tensor& x, int layer) { return layers[layer](x).tanh(); }
  Tensor forward(const Tensor& x) { return through(through(through(through(x, 0), 1), 2), 3); }

  std::vector<nn::Linear> layers;
};
TORCH_MODULE(Net);

Net make_net(uint64_t seed, Device device = kCPU, ScalarType dtype = kDouble) {
  manual_seed(seed);
  Net net;
  net->to(device, dtype);
  return net;
}

Tensor batch_at(int step, const Tensor& like) { return sample({kBatch, kWidth}, step + 1).to(like); }
Tensor share_of(const Tensor& batch, int rank = world().rank()) { return batch.chunk(world().size())[rank]; }
Tensor error_on(const Tensor& x, const Tensor& y) { return (y - x.flip(1)).square().mean(); }
Tensor weights_of(const nn::Module& module) { return nn::utils::parameters_to_vector(module.parameters()).cpu(); }

// Adam's state and the decay tell a gradient of zeros from none.
Tensor train(nn::Module& module, FunctionRef<void(int step, const Tensor& batch)> go_backward) {
  optim::AdamW optimizer(module.parameters(), optim::AdamWOptions(0.01).weight_decay(0.1));
  for (int step = 0; step < kSteps; ++step) {
    optimizer.zero_grad();
    go_backward(step, batch_at(step, module.parameters()[0]));
    optimizer.step();
  }
  return weights_of(module);
}

using Loss = std::function<Tensor(Net& net, const Tensor& x, int step, int rank)>;

// Against one process that goes backward from the mean of the ranks' losses.
void check_training(
    const Loss& loss, const std::function<void(Net&)>& prepare = [](Net&) {}) {
  const int rank = world().rank(), ranks = world().size();
  for (const Device device : devices()) {
    INFO(device);
    Net alone = make_net(0), own = make_net(rank, device);
    prepare(alone), prepare(own);
    const DistributedDataParallel model(own, world(), kSmallBuckets);
    const Tensor first = weights_of(*alone).detach().clone();
    const Tensor weights =
        train(*own, [&](int step, const Tensor& x) { loss(own, share_of(x), step, rank).backward(); });
    const Tensor expected = train(*alone, [&](int step, const Tensor& x) {
      std::vector<Tensor> losses;
      for (int each = 0; each < ranks; ++each) losses.push_back(loss(alone, share_of(x, each), step, each));
      stack(losses).mean().backward();
    });
    CHECK(same_on_every_rank(weights));
    CHECK(close(weights, expected, 1e-9));
    CHECK_FALSE(close(weights, first, 1e-2));
  }
}

// Recomputes a layer in a backward of its own, as checkpointing once did in PyTorch.
struct Reentrant : autograd::Function<Reentrant> {
  static Tensor forward(autograd::AutogradContext* context, const Tensor& x, NetImpl* net, int layer) {
    context->save_for_backward({x});
    context->saved_data["net"] = reinterpret_cast<int64_t>(net), context->saved_data["layer"] = layer;
    return net->through(x, layer);
  }
  static autograd::tensor_list backward(autograd::AutogradContext* context, autograd::tensor_list grads) {
    const AutoGradMode recording(true);
    const Tensor x = context->get_saved_variables()[0].detach().requires_grad_();
    auto* net = reinterpret_cast<NetImpl*>(context->saved_data["net"].toInt());
    net->through(x, static_cast<int>(context->saved_data["layer"].toInt())).backward(grads[0]);
    return {x.grad(), {}, {}};
  }
};

}  // namespace

TEST_CASE("After 50 steps the ranks have the same weights, those of one process on the joined batch", "[devices]") {
  sim::set_delays(50, world().rank());
  for (const Device device : devices())
    for (const auto& [dtype, tolerance] : {std::pair(kDouble, 1e-10), std::pair(kFloat, 1e-5)}) {
      INFO(device << " " << dtype);
      Net alone = make_net(0, kCPU, dtype);
      DistributedDataParallel model(make_net(world().rank(), device, dtype), world(), kSmallBuckets);
      const Tensor weights =
          train(*model, [&](int, const Tensor& x) { error_on(share_of(x), model(share_of(x))).backward(); });
      CHECK(same_on_every_rank(weights));
      CHECK(close(weights, train(*alone, [&](int, const Tensor& x) { error_on(x, alone(x)).backward(); }), tolerance));
    }
  sim::set_delays(0);
}

TEST_CASE("Parameters may be used by some ranks, in some steps, late or never", "[devices]") {
  check_training([](Net& net, const Tensor& x, int step, int rank) {
    Tensor y = net->through(x, 0);
    if ((step + rank) % 5 == 0) y = net->through(y, 1);
    if (step > 20 && rank == 0) y = net->through(net->through(y, 2), 0);
    return error_on(x, y);
  });
}

TEST_CASE("Weights may be tied, by assignment or by registering a module twice") {
  check_training([](Net& net, const Tensor& x, int, int) { return error_on(x, net(x)); },
                 [](Net& net) {
                   net->layers[3]->weight = net->layers[0]->weight;
                   net->layers[2] = net->replace_module("2", net->layers[1]);
                 });
}

TEST_CASE("Segments may be checkpointed, also by a backward within backward") {
  check_training([](Net& net, const Tensor& x, int, int) {
    const auto segment = [net](const Tensor& input) mutable { return net->through(net->through(input, 1), 2); };
    return error_on(x, net->through(checkpoint(segment, net->through(x, 0)), 3));
  });
  check_training([](Net& net, const Tensor& x, int, int) {
    // The last layer gets its gradient in three parts, two of them after its bucket has left.
    const Tensor hidden = Reentrant::apply(Reentrant::apply(net->through(x, 0), net.get(), 3), net.get(), 3);
    return error_on(x, net->through(hidden, 3));
  });
}

TEST_CASE("A loss may hold a gradient penalty") {
  check_training([](Net& net, const Tensor& batch, int, int) {
    const Tensor x = batch.detach().requires_grad_(), y = net(x);
    const Tensor slope = autograd::grad({y.sum()}, {x}, {}, true, true)[0];
    return error_on(x, y) + (slope.norm(2, 1) - 1).square().mean();
  });
}

TEST_CASE("Parameters may be frozen and thawed between steps") {
  check_training(
      [](Net& net, const Tensor& x, int step, int) {
        net->layers[1]->weight.set_requires_grad(step >= 10);
        net->layers[3]->bias.set_requires_grad(step % 4 != 0);
        return error_on(x, net(x));
      },
      [](Net& net) { net->layers[1]->weight.set_requires_grad(false); });
}

TEST_CASE("Under no_sync gradients add up without communication, and the next backward averages the sums") {
  for (const Device device : devices()) {
    Net alone = make_net(0);
    DistributedDataParallel model(make_net(0, device), world(), kSmallBuckets);
    // The first loss alone reaches the last layer.
    const auto first = [](Net net, const Tensor& x) { return error_on(x, net(x)); };
    const auto second = [](Net net, const Tensor& x) { return error_on(x, net->through(x, 1)); };
    const Tensor weights = train(*model, [&](int, const Tensor& x) {
      {
        const auto local = model.no_sync();
        // Any collective here would be one too many on rank 0.
        const int parts = world().rank() == 0 ? 2 : 1;
        for (int part = 0; part < parts; ++part) first(model.ptr(), share_of(x)).div(parts).backward();
      }
      second(model.ptr(), share_of(x)).backward();
    });
    CHECK(same_on_every_rank(weights));
    CHECK(close(weights, train(*alone, [&](int, const Tensor& x) { (first(alone, x) + second(alone, x)).backward(); }),
                1e-9));
  }
}

TEST_CASE("An averaged gradient can be differentiated again") {
  const auto second_order = [](Net net, const Tensor& x) {
    error_on(x, net(x)).backward({}, true, /*create_graph=*/true);
    const Tensor penalty = net->layers[1]->weight.grad().square().sum();
    net->zero_grad();
    penalty.backward();
    return net->layers[0]->weight.grad();
  };
  const Tensor x = sample({kBatch, kWidth});
  const DistributedDataParallel model(make_net(0), world());
  CHECK(close(second_order(model.ptr(), share_of(x)), second_order(make_net(0), x)));
}

TEST_CASE("A model may be on the stack, span devices and dtypes, and move after it is wrapped", "[devices]") {
  const auto slopes = [](NetImpl& net, const Tensor& x, Device device) {
    net.to(kDouble);
    net.layers[1]->to(device), net.layers[2]->to(kFloat);
    net.through(net.through(net.through(x, 0).to(device), 1).to(kCPU, kFloat), 2).mean().backward();
    return cat({net.layers[0]->bias.grad(), net.layers[1]->bias.grad().cpu(), net.layers[2]->bias.grad().to(kDouble)});
  };
  const Tensor x = sample({kBatch, kWidth});
  manual_seed(world().rank());
  NetImpl net;
  const DistributedDataParallel model(net, world());
  CHECK(close(slopes(net, share_of(x), devices().back()), slopes(*make_net(0), x, kCPU), 1e-6));
}

TEST_CASE("Buffers come from rank 0 at the start and on request, and averaging ends with the wrapper") {
  const auto norm = std::make_shared<nn::BatchNorm1dImpl>(1);
  const double rank = world().rank();
  norm->running_mean.fill_(rank + 5);
  {
    const DistributedDataParallel model(norm, world());
    CHECK(holds(norm->running_mean, {5}));
    norm->running_mean.fill_(rank + 7);
    model.broadcast_buffers();
    CHECK(holds(norm->running_mean, {7}));
  }
  (norm->bias * rank).sum().backward();
  CHECK(holds(norm->bias.grad(), {rank}));
}

TEST_CASE("A parameter that comes after the wrapper is refused") {
  if (world().size() == 1) return;
  nn::Linear layer(2, 2);
  const distributed::DistributedDataParallel model(layer, world());
  layer->bias = zeros({2}).requires_grad_();
  CHECK_REFUSED(layer(ones({1, 2})).sum().backward(), DistributedError, "'bias'", "wrap it again");
}

TEST_CASE("A bucket is averaged while backward is still running") {
  if (world().size() == 1) return;
  DistributedDataParallel model(make_net(0), world(), kSmallBuckets);
  const ProfilerGuard profiler;
  const auto has_averaged = [&] {
    return mentions(profiler.chrome_trace(), {R"("average gradients", "cat": "stream")"});
  };
  const Tensor hidden = model->through(sample({2, kWidth}), 0);
  bool overlapped = false;
  hidden.register_hook([&](const Tensor&) {
    // The barriers pass the time. Nothing here waits for a bucket.
    for (int tries = 0; tries < 10'000 && !overlapped; ++tries)
      overlapped = world().all_reduce(tensor(has_averaged()), distributed::ReduceOp::Min).item<bool>();
  });
  model->through(model->through(model->through(hidden, 1), 2), 3).sum().backward();
  CHECK(overlapped);
}

TEST_CASE("Training goes on after a backward that threw at a different point on each rank") {
  DistributedDataParallel model(make_net(0), world(), kSmallBuckets);
  const Tensor x = sample({kBatch, kWidth});
  Tensor y = x;
  for (int layer = 0; layer < 4; ++layer) {
    y = model->through(y, layer);
    if (layer == world().rank() % 3) y.register_hook([](const Tensor&) { throw ValueError("halfway"); });
  }
  CHECK_REFUSED(y.sum().backward(), ValueError, "halfway");

  Net alone = make_net(0);
  model->zero_grad();
  model(share_of(x)).mean().backward(), alone(x).mean().backward();
  for (const int layer : {0, 3}) CHECK(close(model->layers[layer]->weight.grad(), alone->layers[layer]->weight.grad()));
}

TEST_CASE("Ranks that disagree on the model, or on going backward, get an error that names both") {
  CHECK_REFUSED(DistributedDataParallel(Net(), world(), distributed::DistributedDataParallelOptions().bucket_bytes(0)),
                ValueError, "bucket_bytes", "0");
  if (world().size() == 1) return;
  const bool odd_one = world().rank() == 1;
  CHECK_REFUSED(DistributedDataParallel(Net(odd_one ? 7 : 6), world()), DistributedError,
                "rank 0 has the parameter '0.weight', float32 [6, 6]",
                "rank 1 has the parameter '0.weight', float32 [7, 6]");
  const Net longer;
  if (odd_one) longer.ptr()->register_buffer("extra", ones({1}));
  CHECK_REFUSED(DistributedDataParallel(longer, world()), DistributedError, "rank 0 has no more buffers", "'extra'");

  const Tensor x = ones({1, kWidth});
  DistributedDataParallel partly_frozen(Net(), world());
  partly_frozen->layers[2]->bias.set_requires_grad(!odd_one);
  CHECK_REFUSED(partly_frozen(x).sum().backward(), DistributedError, "rank 1 has frozen the parameter '2.bias'");

  DistributedDataParallel model(Net(), world());
  const auto go_backward = [&] { model(x).sum().backward(); };
  CHECK_REFUSED(odd_one ? world().barrier() : go_backward(), DistributedError, "rank 0 averages the gradients",
                "data_parallel.cpp:" + std::to_string(__LINE__ - 1), "rank 1 calls barrier");
}

TEST_CASE("Synchronised batch norms train as one does on the joined batch", "[devices]") {
  const auto make = [](Device device) {
    manual_seed(0);
    nn::Sequential net(nn::Linear(nn::LinearOptions(kWidth, 18).bias(false)),
                       nn::Unflatten(nn::UnflattenOptions(1, {3, 2, 3})), nn::BatchNorm2d(3), nn::Tanh(), nn::Flatten(),
                       nn::Linear(nn::LinearOptions(18, kWidth).bias(false)),
                       nn::BatchNorm1d(nn::BatchNormOptions(kWidth).affine(false).momentum(std::nullopt)));
    net->to(device, kDouble);
    return net;
  };
  for (const Device device : devices()) {
    nn::Sequential alone = make(kCPU);
    DistributedDataParallel model(make(device), world(), kSmallBuckets);
    distributed::synchronize_batch_norm(*model, world());
    const Tensor weights =
        train(*model, [&](int, const Tensor& x) { error_on(share_of(x), model(share_of(x))).backward(); });
    CHECK(close(weights, train(*alone, [&](int, const Tensor& x) { error_on(x, alone(x)).backward(); }), 1e-8));
    for (size_t i = 0; i < alone->buffers().size(); ++i)
      CHECK((same_on_every_rank(model->buffers()[i]) && close(model->buffers()[i], alone->buffers()[i], 1e-8)));
    model->eval(), alone->eval();
    const Tensor x = sample({2, kWidth});
    if (world().rank() == 0) CHECK(close(model(x.to(device)), alone(x), 1e-8));
  }
}

TEST_CASE("sync_batch_norm has two derivatives, with batches of any sizes and a large mean") {
  // Rank r has 2r examples, and a lone rank has them all.
  const int64_t rank = world().rank(), ranks = world().size(), total = std::max<int64_t>(ranks * (ranks - 1), 2);
  const auto own_part = [&](const Tensor& all) {
    return ranks == 1 ? all : all.narrow(0, rank * (rank - 1), 2 * rank);
  };
  const Tensor all = sample({total, 3, 2}) + 1000, mix = sample({total, 3, 2}, 2);
  const Tensor weight = sample({3}, 3).requires_grad_(), bias = sample({3}, 4).requires_grad_();
  const auto options = nn::functional::BatchNormFuncOptions().weight(weight).bias(bias).training(true);
  // For the input: the result and three derivatives. For the parameters: two.
  const auto derivatives = [&](const Tensor& input, const Tensor& factors, const auto& normalize) {
    const Tensor x = input.detach().requires_grad_(), y = normalize(x), loss = (y * factors).sin().sum();
    const auto plain = autograd::grad({loss}, {x, weight, bias}, {}, true);
    const Tensor first = autograd::grad({loss}, {x}, {}, true, true)[0];
    const auto second = autograd::grad({first.square().sum()}, {x, weight, bias});
    return std::pair(stack({y, plain[0], first, second[0]}, 1), cat({plain[1], plain[2], second[1], second[2]}));
  };
  const auto [of_input, of_parameters] = derivatives(own_part(all), own_part(mix), [&](const Tensor& x) {
    return distributed::sync_batch_norm(x, {}, {}, world(), options);
  });
  const auto expected =
      derivatives(all, mix, [&](const Tensor& x) { return nn::functional::batch_norm(x, {}, {}, options); });
  CHECK(close(of_input, own_part(expected.first), 1e-9));
  CHECK(close(world().all_reduce(of_parameters), expected.second, 1e-9));

  CHECK_REFUSED(distributed::sync_batch_norm(ones({2, 4}, kDouble), {}, {}, world(), options), ShapeError, "[3]");
  CHECK_REFUSED(distributed::sync_batch_norm(ones({rank == 0, 3}, kDouble), {}, {}, world(), options), ShapeError,
                "single value");
}

TEST_CASE("in float32, sync_batch_norm loses nothing to a mean that dwarfs the deviations", "[devices]") {
  // The floats near 10^6 are 1/16 apart, so a mean that is rounded to one is off by some hundredths of a deviation.
  const int64_t rank = world().rank(), total = 5 * world().size();
  const Tensor all = (sample({total, 3, 7}) + 1e6).to(kFloat), mix = sample({total, 3, 7}, 2);
  const auto results = [&](const Tensor& input, const Tensor& factors, const auto& normalize) {
    const Tensor x = input.detach().requires_grad_(), weight = sample({3}, 3).to(x).requires_grad_();
    const Tensor y = normalize(x, nn::functional::BatchNormFuncOptions().weight(weight).training(true));
    const auto fused = autograd::grad({y}, {x, weight}, {factors.to(x)}, true);
    const auto composite = autograd::grad({y}, {x, weight}, {factors.to(x)}, true, true);
    return std::pair(stack({y, fused[0], composite[0]}, 1).detach(), stack({fused[1], composite[1]}).detach());
  };
  const auto expected = results(all.to(kDouble), mix, [](const Tensor& x, const auto& options) {
    return nn::functional::batch_norm(x, {}, {}, options);
  });
  for (const Device device : devices()) {
    const auto own_part = [&](const Tensor& whole) { return whole.narrow(0, 5 * rank, 5); };
    const auto actual = results(own_part(all).to(device), own_part(mix), [](const Tensor& x, const auto& options) {
      return distributed::sync_batch_norm(x, {}, {}, world(), options);
    });
    CHECK(close(actual.first, own_part(expected.first), 1e-5));
    CHECK(close(world().all_reduce(actual.second), expected.second, 1e-5));
  }
}

TEST_CASE("sparse gradients are averaged by rows, whichever ranks have one") {
  const int rank = world().rank(), ranks = world().size();
  for (const Device device : devices()) {
    nn::Sequential net(nn::Embedding(nn::EmbeddingOptions(12, 2).sparse(true)), nn::Linear(2, 1));
    net->to(device, kDouble);
    const DistributedDataParallel model(net, world());
    const Tensor table = net->parameters()[0];
    // In step 1 the first rank does not use the table, and in step 2 the last one's gradient is dense.
    const auto loss_of = [&](int step, int rank) {
      Tensor loss = net->parameters()[1].sum();
      if (step != 1 || rank > 0 || ranks == 1)
        loss = loss + net->forward(sample({rank + 2}, rank + step + 1, 0, 12).to(device, kLong)).sin().sum();
      return step == 2 && rank == ranks - 1 ? loss + table.square().sum() : loss;
    };
    for (int step = 0; step < 3; ++step) {
      Tensor total = loss_of(step, 0);
      for (int other = 1; other < ranks; ++other) total = total + loss_of(step, other);
      const Tensor mean = autograd::grad({total / ranks}, {table})[0].to_dense();
      net->zero_grad();
      loss_of(step, rank).backward(), loss_of(step, rank).backward();
      CHECK(table.grad().is_sparse() == (step < 2));
      CHECK(close(table.grad().to_dense(), mean * 2));
      CHECK(same_on_every_rank(table.grad().to_dense()));
    }
  }
}
