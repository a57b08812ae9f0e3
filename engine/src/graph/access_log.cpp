#include "pullback/engine/internal/access_log.h"

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "debug/op_facts.h"
#include "graph/thread_modes.h"
#include "pullback/kernels/internal/basic.h"
#include "tensor/tensor_impl.h"

namespace pullback {
namespace {

constinit std::atomic<int> logs_with_writes{0};

}  // namespace

struct AccessLog::State {
  struct Read {
    Ref<Storage> storage;
    Ref<const Geometry> geometry;
    uint32_t version;
  };

  struct Write {
    Ref<Storage> storage;
    StridedView place;
    Ref<Storage> copy;
    StridedView before;
  };

  // What a rerun must put back beside the values. It holds the tensor, which a lasting log must not: the tensor's
  // history may own that log.
  struct Written {
    Tensor owner;
    autograd::Edge history;
    CallSite last_write;
    uint32_t count = 0;
  };

  static PULLBACK_THREAD_LOCAL State* innermost;

  State* outer = nullptr;
  std::unordered_set<const Storage*> seen, own;
  std::vector<Read> reads;
  std::vector<Write> writes;
  std::unordered_map<const Storage*, size_t> latest_write;
  std::unordered_map<const Storage*, Written> written;

  void observe(FunctionRef<void()> code) {
    outer = innermost;
    const Setting observing(innermost, this);
    ++watch::watchers;
    const std::unique_ptr<State, void (*)(State*)> stop(this, [](State*) { --watch::watchers; });
    code();
  }

  void keep_values(const Ref<Storage>& storage, const StridedView& place) {
    if (const auto latest = latest_write.find(storage.get()); latest != latest_write.end()) {
      const StridedView& earlier = writes[latest->second].place;
      if (earlier.data == place.data && earlier.geometry == place.geometry) return;
    }
    Ref<const Geometry> dense = place.geometry->densified(place.dtype(), place.device());
    Ref<Storage> copy = Storage::allocate(dense->numel() * elementSize(place.dtype()), place.device());
    const StridedView before{copy->data(), std::move(dense), copy.get()};
    kernels::copy(before, place);
    writes.push_back({storage, place, std::move(copy), before});
    if (writes.size() == 1) ++logs_with_writes;
    latest_write[storage.get()] = writes.size() - 1;
  }

  void restore_values() const {
    for (auto write = writes.rbegin(); write != writes.rend(); ++write) kernels::copy(write->place, write->before);
  }

  void undo() const {
    restore_values();
    for (const auto& [storage, entry] : written) {
      const_cast<Storage*>(storage)->forget_writes(entry.count, entry.last_write);
      if (TensorImpl& owner = impl_of(entry.owner); owner.node != entry.history.function)
        replace_history(owner, entry.history), ++owner.rewrites;
    }
  }
};

PULLBACK_THREAD_LOCAL AccessLog::State* AccessLog::State::innermost = nullptr;

AccessLog::AccessLog() : state_(std::make_unique<State>()) {}
AccessLog::~AccessLog() { logs_with_writes -= !state_->writes.empty(); }

void AccessLog::record(FunctionRef<void()> code) {
  const std::unique_ptr<State, void (*)(State*)> tidy(state_.get(), [](State* state) {
    state->written.clear();
    state->seen = state->own = std::unordered_set<const Storage*>();
  });
  state_->observe(code);
}

void AccessLog::rerun(FunctionRef<void()> code) const {
  // The writes are undone, so they are no business of an enclosing log.
  const Setting alone(State::innermost, nullptr);
  const AccessLog again;
  State& state = *again.state_;
  for (const State::Write& write : state_->writes) state.keep_values(write.storage, write.place);
  try {
    state_->restore_values();
    state.observe(code);
  } catch (...) {
    state.undo();
    throw;
  }
  state.undo();
}

bool AccessLog::wrote(const Tensor& tensor) const { return state_->latest_write.contains(&tensor.storage()); }

std::string AccessLog::describe_change() const {
  for (const State::Read& read : state_->reads) {
    if (read.storage->version() == read.version || state_->latest_write.contains(read.storage.get())) continue;
    const CallSite write = read.storage->last_write();
    return message("a {} tensor that {} overwrote at {}", *read.geometry, write.op ? write.op : "an in-place op",
                   write);
  }
  return "";
}

bool AccessLog::any_may_rewind() { return logs_with_writes.load(std::memory_order_relaxed) > 0; }

void AccessLog::note_made(const Tensor& tensor) {
  Storage& storage = tensor.storage();
  const bool is_new = storage.is_exclusive() || (storage.is_borrowed() && storage.use_count() == 1);
  if (!State::innermost || !is_new) return;
  for (State* log = State::innermost; log; log = log->outer) log->own.insert(&storage);
  // What the code leaves unwritten must be the same in both runs.
  if (debug::OpFacts(caller.site.op).has(OpNotes::kUninitialised))
    kernels::fill(raw(tensor).restrided(tensor.geometry().span(), 1), 0);
}

void AccessLog::note_read(const Tensor& tensor) {
  const TensorImpl& impl = impl_of(tensor);
  for (State* log = State::innermost; log && !log->own.contains(impl.storage.get()); log = log->outer)
    if (log->seen.insert(impl.storage.get()).second)
      log->reads.push_back({impl.storage, impl.view.geometry, impl.storage->version()});
}

void AccessLog::note_write(const Tensor& tensor) {
  TensorImpl& impl = impl_of(tensor);
  for (State* log = State::innermost; log && !log->own.contains(impl.storage.get()); log = log->outer) {
    log->keep_values(impl.storage, impl.view);
    const Tensor owner = handle_of(impl.live_base() ? *impl.base : impl);
    const State::Written first{owner, edge_of(owner), impl.storage->last_write()};
    ++log->written.try_emplace(impl.storage.get(), first).first->second.count;
  }
}

}  // namespace pullback
