#include "debug/frame.h"

namespace pullback {

constinit std::atomic<int> watch::watchers{0};

namespace debug {

PULLBACK_THREAD_LOCAL Frame* Frame::innermost_ = nullptr;

Frame::Frame(Kind kind, CallSite site, ArrayRef<Operands> operands)
    : announcement_(kind == Kind::Step ? "the backward of " : "", site, operands), kind_(kind), site_(site) {}

void Frame::stop_clock(std::string_view name, CallSite charged_to) {
  const Instant end = Instant::clock::now();
  const Span::Kind kind = !counted_           ? Span::Kind::Inner
                          : kind_ == Kind::Op ? Span::Kind::Forward
                                              : Span::Kind::Backward;
  record_span({kind, name, charged_to, start_, end, nested_, bytes_});
  if (!outer_) return;
  outer_->nested_ += counted_ ? end - start_ : nested_;
  if (!counted_) outer_->bytes_ += bytes_;
}

}  // namespace debug
}  // namespace pullback
