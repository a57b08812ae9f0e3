// Whole programs on the GPU.

#include "cuda/networks.h"
#include "cuda/on_gpu.h"
#include "support/folder.h"

using namespace torch;
using namespace testing;

TEST_CASE("training gives the CPU's losses and weights") {
  for (const auto make : {convolutional_task, sequence_task}) {
    Task here = make(kCPU, kDouble), there = make(kCUDA, kDouble);
    for (int step = 0; step < 3; ++step) {
      manual_seed(step);
      const Tensor expected = here.step();
      manual_seed(step);
      CHECK(close(there.step(), expected, 1e-9));
    }
    const auto weights = here.network->parameters();
    for (size_t i = 0; i < weights.size(); ++i) CHECK(close(there.network->parameters()[i], weights[i], 1e-6));
  }
}

TEST_CASE("with the deterministic switch, two runs have the same bits") {
  const Switches switches;
  switches->setDeterministicAlgorithms(true);
  for (const auto make : {convolutional_task, sequence_task}) {
    const auto weights = [&] {
      Task task = make(kCUDA, kFloat);
      task.step(), task.step();
      return nn::utils::parameters_to_vector(task.network->parameters()).cpu();
    };
    CHECK(same_bits(weights(), weights()));
  }
}

TEST_CASE("a captured step gives the same bits, and a bad label in a replay trains nothing", "[capture]") {
  const Switches switches;
  switches->setDeterministicAlgorithms(true);
  for (const auto make : {convolutional_task, sequence_task}) {
    Tensors outcomes[2];
    for (const bool is_captured : {false, true}) {
      Task task = make(kCUDA, kFloat);
      const auto captured = capture([&] { return task.step(); });
      const auto weights = [&] { return nn::utils::parameters_to_vector(task.network->parameters()).detach().cpu(); };
      for (int step = 0; step < 13; ++step)
        outcomes[is_captured].push_back((is_captured ? captured() : task.step()).cpu());
      const Tensor trained = outcomes[is_captured].emplace_back(weights());
      task.labels[0] = 3;
      CHECK_REFUSED((is_captured ? captured() : task.step()).cpu(), IndexError, "cross_entropy", "target 3");
      CHECK(same_bits(weights(), trained));
      CHECK((!is_captured || mentions(captured.report(), {"of which 9 were replays"})));
    }
    CHECK(std::ranges::equal(outcomes[0], outcomes[1], same_bits));
  }
}

TEST_CASE("autocast trains in 16 bits") {
  for (const ScalarType dtype : {kHalf, kBFloat16}) {
    Task task = convolutional_task(kCUDA, kFloat);
    const AutocastGuard autocast(dtype);
    const double first = task.step().item<double>();
    for (int step = 0; step < 3; ++step) task.step();
    CHECK(task.step().item<double>() < first);
  }
}

TEST_CASE("small steps move a 16-bit weight, also one that has gaps or that the user writes") {
  for (const ScalarType dtype : {kHalf, kBFloat16}) {
    const Tensor start = sample({7, 143}, 1, 1, 2).to(kCUDA, dtype);
    const Tensors weights = {start.to(kFloat).requires_grad_(), start.clone().requires_grad_(),
                             start.repeat({1, 2}).slice(1, 0, 143).detach().requires_grad_()};
    optim::Adam optimizer(weights, 2e-4);
    for (int step = 0; step < 60; ++step) {
      for (const Tensor& w : weights) {
        if (step == 30) w.data()[3] = 0.25;
        w.mutable_grad() = start.to(w);
      }
      optimizer.step();
    }
    const Tensor expected = weights[0].detach().to(dtype).cpu();
    CHECK((weights[1].cpu().equal(expected) && weights[2].cpu().equal(expected) && !start.cpu().equal(expected)));
  }
}

TEST_CASE("a run is saved from the GPU and loaded onto it") {
  const Folder folder;
  Task first = convolutional_task(kCUDA, kFloat), second = convolutional_task(kCUDA, kFloat);
  first.step();
  save(first.network, folder / "model.safetensors"), save(*first.optimizer, folder / "optimizer.pt");
  load(second.network, folder / "model.safetensors"), load(*second.optimizer, folder / "optimizer.pt");
  first.step(), second.step();
  CHECK(close(second.step(), first.step(), 1e-4));
}

TEST_CASE("an index out of range is thrown once, with its op and line, and the GPU stays usable") {
  const Tensor table = arange(6.0, kCUDA).view({3, 2}).requires_grad_();
  const auto where = [](int line) { return str("training_test.cpp:", line); };
  const Tensor bad = tensor({1, 3}, kCUDA), negative = tensor({-1, -4}, kCUDA);

  CHECK_REFUSED(embedding(table, bad).sum().item(), IndexError, "embedding", where(__LINE__), "index 3", "size of 3");
  CHECK_REFUSED(table.index({negative}).cpu(), IndexError, "index -4");
  CHECK_REFUSED(table.detach().clone().index_add_(0, bad, ones({2, 2}, kCUDA)).cpu(), IndexError, "index_add_");
  CHECK_REFUSED(one_hot(bad, 2).cpu(), IndexError, "one_hot", "index 3");
  CHECK_REFUSED((nn::functional::cross_entropy(table.t(), bad).backward(), cuda::synchronize()), IndexError, "target 3",
                "3 classes");
  CHECK(holds(table.index({negative.slice(0, 0, 1)}), {4, 5}));
}

TEST_CASE("until a bad index is thrown, nothing on its device is changed in place") {
  for (const Device device : {Device(kCUDA), Device(kSim)}) {
    const Tensor table = ones({3, 2}, device), counts = zeros({3}, kLong).to(device), bad = tensor({1, 3}).to(device);
    const Tensor rows = ones({2, 2}, device), halves = ones({64}, kHalf).to(device);
    optim::Adam optimizer({table.requires_grad_()});
    cross_entropy_loss(table.t(), bad).backward();
    optimizer.step();
    {
      const NoGradGuard no_grad;
      table.sub_(table.grad(), 0.1), table.index_add_(0, bad, rows), counts.index_add_(0, bad, bad), halves.mul_(2);
      const Stream side(table.device(), 1);
      side.wait_stream(current_stream(device));
      const StreamGuard guard(side);
      rows.mul_(2);
      CHECK_REFUSED(side.synchronize(), IndexError, "cross_entropy", "target 3");
    }
    CHECK((holds(table, Values(6, 1)) && holds(counts, {0, 0, 0}) && holds(rows, Values(4, 1))));
    CHECK(holds(halves, Values(64, 1)));
    CHECK(holds(rows.mul_(2), Values(4, 2)));
  }
}

TEST_CASE("recurrent layers are one node, and agree on packed sequences in both directions") {
  const auto check = [](auto layer) {
    const auto run = [&](const Tensors& x) {
      layer->zero_grad(), layer->to(x[0].device(), kDouble);
      const auto packed = nn::utils::rnn::pack_padded_sequence(x[0], tensor({6, 4, 1}));
      const Tensor out = std::get<0>(layer->forward_with_packed_input(packed)).data();
      Tensors results{out.flatten()};
      for (const Tensor& grad : autograd::grad({out.square().sum()}, layer->parameters(), {}, true))
        results.push_back(grad.flatten());
      const NoGradGuard no_grad;
      results.push_back(std::get<0>(layer->forward(x[0])).flatten());
      const AutoGradMode recording(true);
      return cat(results);
    };
    CHECK(agrees_with_cpu(run, {sample({6, 3, 4})}));
  };
  check(nn::LSTM(nn::LSTMOptions(4, 5).bidirectional(true)));
  check(nn::GRU(nn::GRUOptions(4, 5).bidirectional(true)));
  check(nn::RNN(nn::RNNOptions(4, 5).nonlinearity(kReLU)));
  check(nn::RNN(nn::RNNOptions(4, 5).bias(false)));

  nn::LSTM layer(2, 3);
  layer->to(kCUDA);
  CHECK(std::get<0>(layer(ones({5, 1, 2}, kCUDA))).grad_fn()->next_edges()[0].function->name() == "LstmBackward0");
}

TEST_CASE("labels are counted on the device") {
  for (const int64_t count : {0, 1, 300, 5000}) {
    const Tensor labels = arange(count) % 4 - 1;
    const auto loss = [](const Tensors& x) { return nll_loss(x[0], x[1], {}, Reduction::Mean, -1); };
    CHECK(agrees_with_cpu(loss, {sample({count, 3}), labels}));
  }
}

TEST_CASE("tensors move between every two kinds of device") {
  const Tensor values = sample({3, 5}).t();
  const Device last(kCUDA, static_cast<int64_t>(cuda::device_count()) - 1);
  CHECK(same_bits(values.cuda().mul(2).to(last).div(2).to(kSim).neg().cuda().neg().cpu(), values));
  const Tensor arriving = values.pin_memory().to(kCUDA, true).to(kCPU, true);
  cuda::synchronize();
  CHECK((arriving.is_pinned() && same_bits(arriving, values)));
  CHECK(close(values.cuda() * tensor(2.0), values * 2));
  CHECK(str(values.cuda()).find("CUDADoubleType") != std::string::npos);
}

TEST_CASE("mistakes are refused, and leave the GPU usable") {
  const Tensor x = ones({2}, kCUDA);
  CHECK_REFUSED(x + ones({2}), DeviceError, "cuda:0", "cpu");
  CHECK_REFUSED((x.accessor<float, 1>()), DeviceError, ".cpu()");
  CHECK_REFUSED(x.to(Device(kCUDA, static_cast<int64_t>(cuda::device_count()))), DeviceError, "does not exist");
  CHECK_REFUSED(empty({int64_t{1} << 42}, kCUDA), OutOfMemoryError, "cuda:0 is out of memory");
  CHECK(holds(x + x, {2, 2}));
}

TEST_CASE("anomaly mode finds a NaN's origin") {
  const autograd::DetectAnomalyGuard anomalies;
  const Tensor x = tensor({1.0, -1.0}, kCUDA).requires_grad_();
  CHECK_REFUSED(x.log().sum().backward(), autograd::AnomalyError, "made by log");
}

TEST_CASE("no memory stays in use") {
  convolutional_task(kCUDA, kFloat).step();
  empty_cache();
  CHECK(memory_stats(kCUDA).in_use == 0);
  CHECK(memory_stats(kCUDA).cached == 0);
}
