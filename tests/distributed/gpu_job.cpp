// gpu_job SCENARIO: two ranks on the CUDA harness, for what only it can see or arrange. cuda.sh judges them.
#include <harness.h>
#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>

#include "cuda/harness/device_memory.h"
#include "cuda/harness/streams.h"
#include "pullback/distributed/distributed.h"
#include "pullback/pullback.h"

using namespace pullback;
using namespace std::chrono_literals;

namespace {

distributed::ProcessGroup world() { return distributed::init(1min); }
Tensor own_number(ScalarType dtype = kFloat) {
  return full({1}, world().rank() + 1, TensorOptions(dtype).device(kCUDA));
}
double value_of(const Tensor& tensor) { return tensor.item<double>(); }

// No GPU moves until a value is read, so a host that waited for a collective's end would never get that far.
void run_ahead() {
  harness::stall_until_awaited();
  distributed::DistributedDataParallel model(nn::Linear(1, 1), world());
  model->to(kCUDA);
  const Tensor summed = own_number();
  const distributed::Work work = world().all_reduce_async(summed);
  const double elsewhere = [&] {
    const StreamGuard guard(stream_from_pool(kCUDA));
    return value_of(work.wait());
  }();
  const double sum = value_of(world().all_reduce(own_number()));
  model(own_number()).backward();
  const int64_t waits = harness::calls("wait");
  const Tensor normal = distributed::sync_batch_norm(own_number().expand({2, 1}), {}, {}, world(),
                                                     nn::functional::BatchNormFuncOptions().training(true).eps(0));
  if (harness::calls("wait") > waits) world().abort("the batch norm has waited");
  std::printf("sum %g, on another stream %g, gradient %g, normal %g\n", sum, elsewhere, value_of(model->weight.grad()),
              value_of(normal[0]));
}

void reduce_narrow_floats() {
  const Tensor large = world().all_reduce(own_number(kHalf).fill_(60'000), distributed::ReduceOp::Mean);
  const Tensor small = world().all_reduce(own_number(kBFloat16), distributed::ReduceOp::Mean);
  std::printf("means %g and %g, in %d reductions of 16 bits\n", value_of(large), value_of(small),
              static_cast<int>(harness::calls("16-bit reduction")));
}

// Rank 0 returns, and its CUDA unloads, with a collective in flight that rank 1 needs.
void leave_early() {
  const Tensor number = own_number();
  harness::stall_until_awaited();
  std::atexit([] { harness::lose_devices(cudaErrorCudartUnloading); });
  world().all_reduce(number);
  if (world().rank() == 1) std::printf("sum %g\n", value_of(number));
}

void be_a_guest() {
  MPI_Init(nullptr, nullptr);
  std::printf("sum %g\n", value_of(world().all_reduce(own_number())));
  MPI_Finalize();
}

void get_stuck() {
  value_of(world().all_reduce(own_number()));
  world().barrier();
  harness::stall_until_awaited();
  world().set_timeout(1s);
  world().all_reduce(own_number());
  std::this_thread::sleep_for(1h);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> scenarios{{"ahead", run_ahead},
                                                    {"narrow", reduce_narrow_floats},
                                                    {"leave", leave_early},
                                                    {"guest", be_a_guest},
                                                    {"stuck", get_stuck}};
  scenarios.at(argc > 1 ? argv[1] : "")();
}
