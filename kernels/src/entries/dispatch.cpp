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

void queue_on_sim(Device device, const KernelCall& call, FunctionRef<void()> run_now) {
  try {
    const std::shared_ptr<KeptCall> kept = keep(call);
    bool updates = false;
    const View* out = nullptr;
    kept->for_each_operand([&](const View& view, Role role) {
      if (role == Role::Written) out = &view;
      updates |= role == Role::Both || (role == Role::Read && out && overwrites_numbers(*out, view));
    });
    return enqueue(
        device, [kept] { kept->run_on_host(); }, updates);
  } catch (const std::exception&) {
    // The stream has no memory or no thread for the job, and an optimizer's step must not stop half way.
  }
  wait_for_sim(device);
  run_now();
}

void show_to_observer(KernelCall call, FunctionRef<void(Uses&)> list, FunctionRef<void()> run) {
  struct Pause {
    ~Pause() { KernelObserver::innermost = observer; }
    KernelObserver* observer = std::exchange(KernelObserver::innermost, KernelObserver::innermost->outer);
  };
  Uses uses;
  list(uses);
  call.operands = {uses.data(), uses.size()};
  Pause().observer->observe(call, run);
}

}  // namespace pullback::kernels
