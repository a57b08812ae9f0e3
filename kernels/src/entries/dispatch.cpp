#include "entries/define_kernel.h"
#include "pullback/allocator/internal/launch.h"
#include "pullback/core/internal/check.h"

namespace pullback::kernels {

PULLBACK_THREAD_LOCAL KernelObserver* KernelObserver::innermost = nullptr;

void fail_without_cuda_kernel(const char* name) {
  fail<DeviceError>("the kernel {} has no CUDA form. Compute this op on the CPU.", name);
}

// A simulated device's memory is the host's, so once its stream is idle a kernel can run right here.
void wait_for_sim(Device device) { current_stream(device).synchronize(); }

void queue_on_sim(Device device, bool updates, FunctionRef<std::function<void()>()> make_work,
                  FunctionRef<void()> work_now) {
  try {
    return enqueue(device, make_work(), updates);
  } catch (const std::exception&) {
    // The stream has no memory or no thread for the job, and an optimizer's step must not stop half way.
  }
  wait_for_sim(device);
  work_now();
}

void show_to_observer(const KernelCall& call, FunctionRef<void()> run) {
  struct Pause {
    ~Pause() { KernelObserver::innermost = observer; }
    KernelObserver* observer = std::exchange(KernelObserver::innermost, nullptr);
  };
  Pause().observer->observe(call, run);
}

}  // namespace pullback::kernels
