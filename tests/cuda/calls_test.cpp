// Which calls reach NVIDIA's libraries, and what becomes of their failures. Only the harness can tell.

#include "cuda/networks.h"
#include "cuda/on_gpu.h"
#include "harness.h"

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

}  // namespace

TEST_CASE("a training step never waits, and soon asks for no memory, plan or event") {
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

TEST_CASE("16-bit floats reach the libraries as they are, but for bfloat16 before sm_80") {
  for (const ScalarType dtype : {kHalf, kBFloat16})
    for (const int index : {0, 1}) {
      const Tensor x = sample({2, 2, 2, 2}).to(Device(kCUDA, index), dtype);
      const char* expected = dtype_name(dtype == kBFloat16 && index == 1 ? kFloat : dtype);
      CHECK(calls_in(expected, [&] { matmul(x, x), conv2d(x, x); }) == 2);
    }
}

TEST_CASE("TF32 is used where it is allowed, and nowhere else") {
  const Switches switches;
  const double fine = 1 + 0x1p-20;
  const Tensor x = full({1, 1, 1, 1}, fine, kCUDA), one = ones_like(x);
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
    CHECK(calls_in("timed search", [&] { convolve(), convolve(); }) == 1);
    CHECK(calls_in("repeatable convolution", convolve) == 1);
    switches->setUserEnabledCuDNN(false);
    CHECK(calls_in("kernel", convolve) == 1);
  }
  for (const bool everywhere : {false, true}) {
    const Switches switches;
    switches->setBenchmarkCuDNN(true);
    everywhere ? switches->setDeterministicAlgorithms(true) : switches->setDeterministicCuDNN(true);
    CHECK(calls_in("timed search", convolve) == 0);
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

TEST_CASE("batch norm and pooling go to cuDNN") {
  Task task = convolutional_task(kCUDA, kFloat);
  CHECK(calls_in("batch norm", [&] { task.step(); }) == 2);
  const NoGradGuard no_grad;
  CHECK(calls_in("cudnnPoolingForward", [] { max_pool2d(floats({1, 2, 4, 4}), 2); }) == 1);
}

TEST_CASE("a copy between GPUs opens a direct path once, and does not wait") {
  const Tensor x = floats({3});
  const auto copy = [&] { return x.to(Device(kCUDA, 1)); };
  CHECK(calls_in("cudaDeviceEnablePeerAccess", [&] { copy(), copy(); }) == 1);
  CHECK(calls_in("wait", copy) == 0);
  CHECK(same_bits(copy().cpu(), x.cpu()));
}
