// Which calls reach NVIDIA's libraries, and what becomes of their failures. Only the harness can tell.

#include "cuda/networks.h"
#include "cuda/on_gpu.h"
#include "harness.h"
#include "libraries.h"
#include "support/standard_error.h"

namespace {

using namespace torch;
using namespace testing;

int64_t calls_in(const std::string& name, const std::function<void()>& action) {
  const int64_t before = harness::calls(name);
  action();
  return harness::calls(name) - before;
}

std::string where(int line) { return str("calls_test.cpp:", line); }
Tensor floats(IntArrayRef sizes) { return sample(sizes).to(kCUDA, kFloat); }

std::string warnings_of(const std::function<void()>& action) {
  const StandardError log;
  action();
  return log.text();
}

/// Lets a test cause mishaps in the libraries while it lives.
struct Mishaps {
  ~Mishaps() { harness::mishaps = {}; }
  harness::Mishaps* operator->() const { return &harness::mishaps; }
};

/// A convolution with a plan of its own for each `width`. Of its two usable algorithms, the first needs a workspace.
struct Strided {
  explicit Strided(int64_t width) : x(floats({1, 2, 5, width})) {}
  Tensor operator()() const { return conv2d(x, weight, {}, 2); }
  bool is_right() const { return close((*this)(), conv2d(x.cpu(), weight.cpu(), {}, 2), 1e-5); }

  Tensor x, weight = floats({2, 2, 3, 3});
};

Tensor halves(IntArrayRef sizes, ScalarType dtype = kBFloat16, Device device = kCUDA) {
  return sample(sizes).to(device, dtype).requires_grad_();
}

Tensor normalized(const Tensor& images, MemoryFormat format = MemoryFormat::ChannelsLast) {
  const Tensor weight = ones({images.size(1)}, images.device()).requires_grad_();
  return batch_norm(images.contiguous(format), weight, weight, {}, {}, true, 0.1, 1e-5, true);
}

Tensor self_attention(const Tensor& x, double dropout_p = 0) {
  return scaled_dot_product_attention(x, x, x, {}, dropout_p, true);
}

void differentiate(const Tensor& result) { result.backward(ones_like(result)); }

}  // namespace

TEST_CASE("a training step never waits, and soon asks for no memory, plan or event", "[either]") {
  for (const auto make : {convolutional_task, sequence_task}) {
    Task task = make(kCUDA, kFloat);
    CHECK(calls_in("wait", [&] { task.step(), task.step(), task.step(); }) == 0);
    CHECK(calls_in("wait", [&] { task.step().item(); }) <= 2);
    for (const char* name : {"cudaMalloc", "heuristics", "cudaEventCreateWithFlags", "cublasCreate", "cudnnCreate"}) {
      CAPTURE(name);
      CHECK(calls_in(name, [&] { task.step().item(); }) == 0);
    }
  }
}

TEST_CASE("a launch that fails names its op and line") {
  const Tensor x = floats({3});
  harness::fail_next_launch(cudaErrorLaunchOutOfResources, true);
  CHECK_REFUSED(x.tanh(), DeviceError, "tanh", where(__LINE__), "cudaErrorLaunchOutOfResources");
  CHECK(close(x.tanh(), x.cpu().tanh(), 1e-6));
}

TEST_CASE("a kernel that fails later is thrown at the next wait, or in anomaly mode by its own op") {
  const Tensor x = floats({3});
  harness::fail_next_launch(cudaErrorIllegalAddress, false);
  const Tensor y = x.tanh();
  CHECK_REFUSED(cuda::synchronize(), DeviceError, "cudaErrorIllegalAddress", "PULLBACK_SYNC=1");

  const autograd::DetectAnomalyGuard anomalies({.check_nan = false});
  harness::fail_next_launch(cudaErrorIllegalAddress, false);
  CHECK_REFUSED(x.tanh(), DeviceError, "tanh", where(__LINE__), "cudaErrorIllegalAddress");
}

TEST_CASE("PULLBACK_SYNC makes the op itself throw", "[.][sync]") {
  const Tensor x = floats({3}), index = tensor({5}, kCUDA);
  CHECK_REFUSED(x.index_select(0, index), IndexError, "index_select", "index 5");
  harness::fail_next_launch(cudaErrorIllegalAddress, false);
  CHECK_REFUSED(x.tanh(), DeviceError, "tanh", where(__LINE__), "cudaErrorIllegalAddress");
}

TEST_CASE("usual products are one GEMM, with no copy") {
  const Tensor matrix = floats({4, 4}), batch = floats({3, 4, 4});
  const std::function<void()> products[] = {[&] { matrix.t().mm(matrix); },
                                            [&] { matrix.mm(matrix.t().narrow(1, 1, 2)); },
                                            [&] { matrix.mv(matrix.select(1, 0)); },
                                            [&] { matmul(batch, matrix); },
                                            [&] { matmul(matrix, batch); },
                                            [&] { batch.bmm(batch.transpose(1, 2)); },
                                            [&] { matmul(batch.transpose(0, 1), matrix); }};
  for (const auto& product : products) {
    CAPTURE(&product - products);
    CHECK(calls_in("gemm", product) == 1);
    CHECK(calls_in("kernel", product) == 0);
  }
}

TEST_CASE("16-bit floats reach the libraries as they are, but for bfloat16 before sm_80", "[either]") {
  for (const ScalarType dtype : {kHalf, kBFloat16})
    for (const int index : {0, 1}) {
      const Tensor x = sample({2, 2, 2, 2}).to(Device(kCUDA, index), dtype);
      const char* expected = dtype_name(dtype == kBFloat16 && index == 1 ? kFloat : dtype);
      CHECK(calls_in(expected, [&] { matmul(x, x), conv2d(x, x); }) == 2);
    }
}

TEST_CASE("TF32 is used where it is allowed, and nowhere else", "[either]") {
  const double fine = 1 + 0x1p-20;
  const Tensor x = full({1, 1, 1, 1}, fine, kCUDA), one = ones_like(x);
  CHECK(matmul(x, one).item<double>() == fine);
  CHECK(conv2d(x, one).item<double>() == fine);
  const Switches switches;
  for (const bool in_cublas : {false, true})
    for (const bool in_cudnn : {false, true}) {
      switches->setAllowTF32CuBLAS(in_cublas), switches->setAllowTF32CuDNN(in_cudnn);
      CHECK(matmul(x, one).item<double>() == (in_cublas ? 1 : fine));
      CHECK(conv2d(x, one).item<double>() == (in_cudnn ? 1 : fine));
    }
}

TEST_CASE("the switches choose cuDNN's algorithm") {
  const Tensor x = floats({1, 2, 5, 5}), weight = floats({2, 2, 3, 3});
  const auto convolve = [&] { conv2d(x, weight, {}, 2); };
  CHECK(calls_in("unrepeatable convolution", convolve) == 1);
  {
    const Switches switches;
    switches->setBenchmarkCuDNN(true);
    CHECK(calls_in("timing", [&] { convolve(), convolve(); }) == 2);
    CHECK(calls_in("repeatable convolution", convolve) == 1);
    switches->setUserEnabledCuDNN(false);
    CHECK(calls_in("kernel", convolve) == 1);
  }
  for (const bool everywhere : {false, true}) {
    const Switches switches;
    switches->setBenchmarkCuDNN(true);
    everywhere ? switches->setDeterministicAlgorithms(true) : switches->setDeterministicCuDNN(true);
    CHECK(calls_in("timing", convolve) == 0);
    CHECK(calls_in("repeatable convolution", convolve) == 1);
  }
}

TEST_CASE("cuDNN never convolves by FFT or by Winograd's method") {
  const Tensor x = floats({1, 2, 7, 7}).requires_grad_(), weight = floats({2, 2, 3, 3}).requires_grad_();
  for (const bool timed : {false, true}) {
    const Switches switches;
    switches->setBenchmarkCuDNN(timed);
    CHECK(calls_in("transforming convolution", [&] { conv2d(x, weight).sum().backward(); }) == 0);
  }
}

TEST_CASE("a broken cuDNN is an error, and not a shape that it lacks") {
  const Mishaps mishaps;
  const Strided convolve(6);
  for (const cudnnStatus_t status :
       {CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER, CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART,
        CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH, CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING,
        CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE, CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED}) {
    mishaps->status = status, mishaps->workspace_queries = 1;
    CHECK_REFUSED(convolve(), DeviceError, "conv2d", "calls_test.cpp:", cudnnGetErrorString(status));
  }
  CHECK(convolve.is_right());
}

TEST_CASE("after any other failure the next algorithm is tried, and the last one's is thrown") {
  const Mishaps mishaps;
  mishaps->status = CUDNN_STATUS_INTERNAL_ERROR;
  mishaps->workspace_queries = 1;
  CHECK(calls_in("repeatable convolution", [] { CHECK(Strided(7).is_right()); }) == 1);
  mishaps->executions = 1;
  CHECK(calls_in("repeatable convolution", [] { CHECK(Strided(8).is_right()); }) == 1);
  mishaps->executions = 2;
  CHECK_REFUSED(Strided(9)(), DeviceError, "cudnnConvolutionForward", "CUDNN_STATUS_INTERNAL_ERROR");
  CHECK(calls_in("unrepeatable convolution", [] { CHECK(Strided(9).is_right()); }) == 0);
}

TEST_CASE("a convolution that cuDNN refuses falls back, with a warning") {
  const Mishaps mishaps;
  mishaps->executions = 2;
  bool right = false;
  CHECK(mentions(warnings_of([&] { right = Strided(10).is_right(); }),
                 {"conv2d", "falls back to a much slower kernel", "CUDNN_STATUS_NOT_SUPPORTED"}));
  CHECK(right);
  const Tensor x = halves({1, 1, 3, 11});
  mishaps->executions = 3;
  CHECK(mentions(warnings_of([&] { conv2d(x, x); }), {"falls back to float32"}));
}

TEST_CASE("an algorithm that once lacked memory is used again") {
  constexpr int64_t kOverHalfTheDevice = int64_t{1100} << 20;
  const Mishaps mishaps;
  mishaps->extra_workspace = kOverHalfTheDevice;
  const Strided convolve(12);
  {
    const Tensor hog = empty({kOverHalfTheDevice}, TensorOptions(kCUDA).dtype(kByte));
    CHECK(calls_in("repeatable convolution", [&] { CHECK(convolve.is_right()); }) == 1);
    CHECK(calls_in("cudaMalloc", convolve) == 0);

    // Another algorithm would give other bits than a run with more memory does.
    const Switches switches;
    switches->setDeterministicCuDNN(true);
    CHECK_THROWS_AS(conv2d(convolve.x, convolve.weight), OutOfMemoryError);
  }
  for (int call = 0; call < 100; ++call) convolve();
  CHECK(calls_in("unrepeatable convolution", [&] { CHECK(convolve.is_right()); }) == 1);
}

TEST_CASE("a batch of over 2^31 elements is split, and a sample of that size falls back", "[either]") {
  // Padding counts. Each sample has 9e8 elements with it, so cuDNN takes two at a time.
  const auto padded_by = [](int64_t padding) {
    return [=](const Tensors& x) { return conv2d(x[0], x[1], {}, padding, padding); };
  };
  for (const ScalarType dtype : {kFloat, kHalf}) {
    const Tensors operands{sample({5, 1, 2, 2}).to(dtype), sample({3, 1, 2, 2}, 2).to(dtype)};
    CHECK(calls_in(dtype_name(dtype), [&] { result_and_gradients(padded_by(15000), operands, kCUDA); }) == 3 * 3);
    Tensors split, whole = result_and_gradients(padded_by(2), operands, kCPU);
    CHECK(warnings_of([&] { split = result_and_gradients(padded_by(15000), operands, kCUDA); }).empty());
    CHECK(std::ranges::equal(split, whole, [](const Tensor& a, const Tensor& b) { return close(a, b, 0x1p-8); }));
  }
  const Tensor x = floats({1, 1, 2, 2});
  Tensor result;
  CHECK(mentions(warnings_of([&] { result = padded_by(30000)({x, x}); }), {"2^31", "falls back to"}));
  CHECK(close(result, padded_by(2)({x, x}), 1e-6));
}

TEST_CASE("no path is on trial unless it is asked for") {
  const Tensor x = halves({2, 8, 8, 8});
  differentiate(normalized(x)), differentiate(self_attention(x)), differentiate(conv2d(x, x));
  CHECK(harness::graphs().empty());
  CHECK(calls_in("bias epilogue", [] { linear(floats({4, 4}), floats({4, 4}), floats({4})); }) == 0);
}

TEST_CASE("PULLBACK_CUDA_TRIAL=bias,attention tries those alone", "[.][two_trials]") {
  const Tensor x = halves({2, 8, 8, 8});
  CHECK(calls_in("bias epilogue", [] { linear(floats({4, 4}), floats({4, 4}), floats({4})); }) == 1);
  CHECK(calls_in("graph attention", [&] { self_attention(x); }) == 1);
  CHECK(calls_in("graph convolution", [&] { conv2d(x, x); }) == 0);
  CHECK(calls_in("graph batch norm", [&] { normalized(x); }) == 0);
}

TEST_CASE("PULLBACK_CUDA_TRIAL=bias,atention is refused", "[.][unknown_trial]") {
  const Tensor x = floats({1, 1, 2, 2});
  CHECK_REFUSED(conv2d(x, x), ValueError, "PULLBACK_CUDA_TRIAL", "atention");
}

TEST_CASE("on trial, a linear layer is one call", "[.][trial]") {
  const Tensor x = floats({2, 3, 4}), weight = floats({5, 4}), bias = floats({5});
  CHECK(calls_in("bias epilogue", [&] { linear(x, weight, bias), linear(x[0], weight, bias); }) == 2);
  CHECK(calls_in("kernel", [&] { linear(x, weight, bias); }) == 0);
}

TEST_CASE("on trial, a replay is a graph that is made once for each place of its operands", "[.][trial]") {
  const Tensor weight = floats({4, 4});
  const auto function = [&](const Tensor& x) { return x.mm(weight).tanh().sum(0).sort(); };
  const auto captured = capture(function);
  const Tensor first = floats({3, 4}), second = first * 2;
  for (int call = 0; call < 21; ++call) captured(call % 2 ? first : second);
  for (const Tensor& x : {first, second}) {
    CHECK(calls_in("cudaGraphLaunch", [&] { captured(x); }) == 1);
    CHECK(calls_in("kernel", [&] { captured(x); }) == 0);
    CHECK(same_bits(std::get<0>(captured(x)), std::get<0>(function(x))));
  }
}

TEST_CASE("on trial, layers and their gradients are graphs", "[.][trial]") {
  for (const ScalarType dtype : {kHalf, kBFloat16}) {
    const Tensor x = halves({2, 8, 4, 8}, dtype);
    CHECK(calls_in("graph convolution", [&] { differentiate(conv2d(x, x)); }) == 3);
    CHECK(calls_in("graph batch norm", [&] { differentiate(normalized(x)); }) == 2);
    CHECK(calls_in("graph attention", [&] { differentiate(self_attention(x)); }) == 2);
    const Switches switches;
    switches->setDeterministicAlgorithms(true);
    CHECK(calls_in("repeatable graph", [&] { differentiate(self_attention(x)); }) == 2);
  }
}

TEST_CASE("on trial, heads that are cut from one projection are not copied", "[.][trial]") {
  const Tensors parts = halves({2, 5, 3, 2, 8}).permute({2, 0, 3, 1, 4}).unbind();
  CHECK(calls_in("kernel", [&] { scaled_dot_product_attention(parts[0], parts[1], parts[2]); }) == 1);
}

TEST_CASE("on trial, our own kernels keep what cuDNN would do otherwise or not at all", "[.][trial]") {
  const Tensor x = halves({2, 8, 4, 8}), on_turing = halves({2, 8, 4, 8}, kHalf, {kCUDA, 1});
  const Tensor mask = ones({4, 4}, x.options().dtype(kBool));
  const size_t before = harness::graphs().size();
  CHECK(warnings_of([&] {
          self_attention(x, 0.5), self_attention(x.to(kFloat)), self_attention(on_turing);
          self_attention(x.narrow(3, 0, 4)), self_attention(x.narrow(2, 0, 1));
          scaled_dot_product_attention(x, x, x, mask), scaled_dot_product_attention(x, x, x, {}, 0, false, -1);
          normalized(x.to(kFloat)), normalized(x, MemoryFormat::Contiguous), normalized(x.narrow(1, 0, 4));
          normalized(on_turing);
          const Switches switches;
          switches->setUserEnabledCuDNN(false);
          self_attention(x.narrow(0, 0, 1)), normalized(x.narrow(0, 0, 1)), conv2d(x, x);
        }).empty());
  CHECK(harness::graphs().size() == before);
}

TEST_CASE("on trial, each refusal falls back with a warning", "[.][trial]") {
  const std::function<Tensor(const Tensors&)> layers[] = {
      [](const Tensors& x) { return self_attention(x[0]); }, [](const Tensors& x) { return normalized(x[0]); },
      [](const Tensors& x) { return conv2d(x[0], x[0]); },
      [](const Tensors& x) { return linear(x[0], x[0][0].select(1, 0), x[0][0][0][0]); }};
  const Mishaps mishaps;
  mishaps->no_engines = true;
  for (const auto& layer : layers) {
    CAPTURE(&layer - layers);
    bool agrees = false;
    const Tensor x = sample({3, 8, 3, 8}).to(kHalf);
    CHECK(mentions(warnings_of([&] { agrees = agrees_with_cpu(layer, {x}, 0x1p-7); }), {"falls back to"}));
    CHECK(agrees);
  }
}

TEST_CASE("on trial, cuDNN's gradient may follow our result, and ours its", "[.][trial]") {
  const Tensor x = sample({2, 8, 5, 8}).to(kHalf);
  for (const bool attends : {true, false})
    for (const bool forward_by_cudnn : {true, false}) {
      const Switches switches;
      CHECK(agrees_with_cpu(
          [&](const Tensors& operands) {
            switches->setUserEnabledCuDNN(forward_by_cudnn);
            const Tensor result = attends ? self_attention(operands[0]) : normalized(operands[0]);
            switches->setUserEnabledCuDNN(!forward_by_cudnn);
            return result;
          },
          {x}, 0x1p-7));
    }
}

#ifdef PULLBACK_HAS_CUDNN_FRONTEND
// cuDNN can plan for a GPU that is only described. With the toolkit's stub for a driver it also compiles the kernels
// that it makes at run time, and fails only as it loads them.
TEST_CASE("the real cuDNN has an engine for each graph", "[.][real_cudnn]") {
  for (const bool repeatable : {false, true}) {
    const Switches switches;
    switches->setDeterministicAlgorithms(repeatable);
    const ScalarType narrow = repeatable ? kHalf : kBFloat16;
    const Tensor query = halves({2, 37, 4, 64}, narrow).transpose(1, 2), key = halves({2, 2, 50, 64}, narrow);
    differentiate(scaled_dot_product_attention(query, key, key, {}, 0, repeatable, {}, /*enable_gqa=*/true));
    differentiate(normalized(halves({2, 16, 5, 3}, narrow)));
    for (const ScalarType dtype : {narrow, kFloat, kDouble})
      for (const MemoryFormat format : {MemoryFormat::Contiguous, MemoryFormat::ChannelsLast})
        for (const int64_t groups : {1, 2, 8}) {
          const Tensor images = halves({2, 8, 9, 9}, dtype).contiguous(format);
          differentiate(conv2d(images, halves({8, 8 / groups, 3, 3}, dtype), {}, 1 + groups % 2, 1, 1, groups));
          differentiate(conv2d(images.narrow(1, 0, 3), halves({5, 3, 1, 2}, dtype), {}, 1, 0, 2));
          differentiate(conv1d(halves({2, 8, 7}, dtype), halves({8, 8 / groups, 3}, dtype), {}, 1, 1, 1, groups));
          differentiate(
              conv3d(halves({1, 8, 3, 4, 3}, dtype), halves({8, 8 / groups, 2, 2, 2}, dtype), {}, 1, 0, 1, groups));
        }
  }
  const auto graphs = harness::graphs();
  REQUIRE(graphs.size() > 100);
  constexpr std::pair<int, int> kDevices[] = {{80, 163}, {89, 99}, {90, 227}, {100, 227}, {120, 99}};
  for (const auto& device : kDevices) {
    const auto [capability, shared_kib] = device;
    const std::string properties =
        str(R"({"deviceVer": )", capability * 10, R"(, "maxSharedMemoryPerBlockOptin": )", shared_kib << 10, R"(,
        "deviceName": "described", "cudaDeviceId": 0, "pciDeviceId": 0, "driverVer": 13000, "isTccDriver": 0,
        "multiProcessorCount": 108, "warpSize": 32, "maxCtasPerSM": 24, "maxThreadsPerSM": 1536,
        "maxThreadsPerBlock": 1024, "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
        "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxSharedMemoryPerBlock": 49152,
        "reservedSharedMemoryPerBlock": 1024, "supportCoopLaunch": 1, "smClockRateKHz": 1500000,
        "memClockRateKHz": 1500000, "l2CacheSize": 41943040, "totalGlobalMem": 42949672960})");
    for (const auto& graph : graphs) {
      // The convolutions are many, so the devices take turns.
      if (graph.is_convolution() && (&graph - graphs.data()) % std::ssize(kDevices) != &device - kDevices) continue;
      const auto engines = pullback::kernels::gpu::graph_engines_without_device(graph, capability, properties);
      bool found = false;
      for (int engine = 0; engine < engines->count() && !found; ++engine)
        found = engines->build(engine, nullptr) || mentions(engines->refusal, {"cuLibraryLoadData"});
      CAPTURE(capability, graph.operation, graph.repeatable, graph.channels_last, graph.operands[0].type,
              graph.operands[0].sizes, graph.operands[1].sizes, engines->refusal);
      CHECK(found);
    }
  }
}
#endif

TEST_CASE("a copy between GPUs opens a direct path once, and does not wait") {
  const Tensor x = floats({3});
  const auto copy = [&] { return x.to(Device(kCUDA, 1)); };
  CHECK(calls_in("cudaDeviceEnablePeerAccess", [&] { copy(), copy(); }) == 1);
  CHECK(calls_in("wait", copy) == 0);
  CHECK(same_bits(copy().cpu(), x.cpu()));
}
