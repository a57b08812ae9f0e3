#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "pullback/engine/autograd.h"
#include "pullback/engine/function.h"
#include "pullback/engine/node.h"
#include "pullback/ops/arithmetic.h"
#include "pullback/ops/factories.h"
#include "support/testing.h"

namespace testing {

using pullback::autograd::AutogradContext;
using pullback::autograd::Function;
using pullback::autograd::grad;
using pullback::autograd::variable_list;
using Rule = std::function<Tensor(Tensor)>;

/// A copy of `x` whose backward is `rule`, which must outlive the graph.
struct Tap : Function<Tap> {
  static Tensor forward(AutogradContext* context, const Tensor& x, const Rule& rule, bool thread_safe = false) {
    context->saved_data["rule"] = reinterpret_cast<int64_t>(&rule);
    context->set_thread_safe(thread_safe);
    return x.clone();
  }
  static variable_list backward(AutogradContext* context, variable_list grads) {
    const Rule& rule = *reinterpret_cast<const Rule*>(context->saved_data.at("rule").toInt());
    return {rule(std::move(grads[0])), Tensor(), Tensor()};
  }
};

/// Makes tensors, and counts those whose memory is still held.
class Tracker {
 public:
  Tensor make(double value) {
    ++*live_;
    return pullback::from_blob(
        new double(value), {1},
        [live = live_](void* data) {
          delete static_cast<double*>(data);
          --*live;
        },
        pullback::kDouble);
  }
  int live() const { return *live_; }

 private:
  std::shared_ptr<std::atomic<int>> live_ = std::make_shared<std::atomic<int>>(0);
};

/// Lets threads prove that they run at the same time. The time-out only turns a hang into a failure.
class Rendezvous {
 public:
  explicit Rendezvous(int parties) : missing_(parties) {}

  void arrive() {
    std::unique_lock lock(mutex_);
    if (--missing_ == 0) everyone_.notify_all();
    timed_out_ |= !everyone_.wait_for(lock, std::chrono::seconds(60), [&] { return missing_ <= 0; });
  }
  bool met() const { return missing_ == 0 && !timed_out_; }

 private:
  std::mutex mutex_;
  std::condition_variable everyone_;
  int missing_;
  bool timed_out_ = false;
};

inline void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  for (int i = 0; i < count; ++i) threads.emplace_back(work, i);
}

/// `file:line` as messages give it.
#define LINE_HERE() \
  (std::string(__FILE__).substr(std::string(__FILE__).rfind('/') + 1) + ":" + std::to_string(__LINE__))

}  // namespace testing
