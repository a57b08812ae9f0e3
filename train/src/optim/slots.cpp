#include "optim/slots.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <tuple>

#include "pullback/engine/internal/op.h"
#include "pullback/ops/shapes.h"
#include "pullback/train/optim/lbfgs.h"

namespace pullback::optim {
namespace {

// Equal for equal states.
using Digest = size_t;
constexpr Digest kNoState = 0;

Digest extended(Digest digest, size_t number) { return (digest * 31 + number) | 1; }

Digest extended(Digest digest, const Tensor& tensor) {
  const Tensor packed = tensor.detach().cpu().contiguous();
  const std::string_view bytes(static_cast<const char*>(packed.data_ptr()), packed.nbytes());
  return extended(digest, std::hash<std::string_view>()(bytes));
}

Digest digest_of(OptimizerParamState* state) {
  if (!state) return kNoState;
  Digest digest = kNoState;
  for (const serialize::Field& field : state->fields()) {
    if (field.type == &serialize::field_type<Tensor>()) {
      if (const Tensor& tensor = *static_cast<Tensor*>(field.variable); tensor.defined())
        digest = extended(digest, tensor);
    } else if (field.type == &serialize::field_type<int64_t>() && field.name == std::string_view("step") &&
               *static_cast<int64_t*>(field.variable) == 0) {
      return kNoState;  // libtorch's Adagrad makes all its state at once.
    }
  }
  // A state that cannot be looked into is equal to no other.
  return digest != kNoState ? digest : extended(digest, 2 * std::hash<void*>()(state));
}

// What the slots hold. LBFGS joins them in flat vectors, so there a slot begins where those before it end.
class Slots {
 public:
  Slots(const States& states, const std::vector<Tensor>& parameters, Fits fits)
      : states_(states),
        parameters_(parameters),
        fits_(fits),
        joined_(dynamic_cast<LBFGSParamState*>(states[0].get())) {
    std::map<std::vector<int64_t>, size_t> shapes;
    for (size_t i = 0; i < parameters.size(); ++i)
      shape_of_.push_back(shapes.emplace(parameters[i].sizes().vec(), i).first->second);
    if (joined_ && joined_->d().defined() && joined_->d().dim() == 1) direction_ = joined_->d();
    for (const auto& state : states) digests_.push_back(joined_ ? kNoState : digest_of(state.get()));
  }

  size_t size() const { return states_.size(); }
  LBFGSParamState* joined() const { return joined_; }
  int64_t length() const { return direction_.defined() ? direction_.numel() : 0; }
  int64_t length_of(size_t parameter) const { return direction_.defined() ? parameters_[parameter].numel() : 0; }
  // The first parameter of the same shape.
  size_t shape_of(size_t parameter) const { return shape_of_[parameter]; }

  // What the slot holds if it is that parameter's, or nothing if it cannot be.
  std::optional<Digest> read(size_t slot, int64_t offset, size_t parameter) {
    const auto [found, is_new] = known_.try_emplace({slot, offset, shape_of(parameter)});
    if (!is_new) return found->second;
    if (!direction_.defined()) {
      if (digests_[slot] == kNoState || fits_(*states_[slot], parameters_[parameter])) found->second = digests_[slot];
    } else if (offset + length_of(parameter) <= length()) {
      const Tensor part = direction_.narrow(0, offset, length_of(parameter));
      found->second = part.any().item<bool>() ? extended(kNoState, part) : kNoState;
    }
    return found->second;
  }

 private:
  const States& states_;
  const std::vector<Tensor>& parameters_;
  Fits fits_;
  LBFGSParamState* joined_;
  Tensor direction_;
  std::vector<size_t> shape_of_;
  std::vector<Digest> digests_;
  std::map<std::tuple<size_t, int64_t, size_t>, std::optional<Digest>> known_;
};

// Finds the listing. Each slot belongs to the next parameter or to an earlier one, and a parameter's slots hold one
// state or none. The best listing has the fewest surprises: frozen parameters with a state, and others without. This is
// a search for the cheapest path, in which readings of the first slots that have the same future are joined.
class Search {
 public:
  struct Reading {
    std::vector<size_t> listing;
    std::vector<Digest> digests;  // Of the parameters so far.
    std::vector<size_t> waiting;  // Those whose first slot was stale, and whose state is still to come.
    int64_t offset = 0;
    size_t surprises = 0;
    std::optional<size_t> doubt;  // A parameter to which another reading, as good as this, gives another state.
  };

  Search(Slots& slots, const std::vector<Tensor>& parameters) : slots_(slots), parameters_(parameters) {}

  std::optional<Reading> run() {
    for (offer({}); !queue_.empty() && !gave_up();) {
      auto best = queue_.extract(queue_.begin());
      if (!reached_.insert(best.key().second).second) continue;
      const Reading& reading = best.mapped();
      if (reading.listing.size() < slots_.size())
        extend(reading);
      else if (reading.offset == slots_.length())
        return reading;
    }
    return std::nullopt;
  }

  bool gave_up() const { return work_ > kMaxWork; }

 private:
  // The slots and the parameters so far, the offset, and the shapes that wait.
  using Future = std::tuple<size_t, size_t, int64_t, std::multiset<size_t>>;
  static constexpr size_t kMaxWork = size_t{1} << 26;

  Reading with(const Reading& from, size_t parameter, Digest digest) const {
    Reading next = from;
    next.listing.push_back(parameter);
    next.offset += slots_.length_of(parameter);
    if (parameter == next.digests.size()) next.digests.push_back(kNoState);
    if (digest != kNoState) next.digests[parameter] = digest;
    return next;
  }

  void extend(const Reading& from) {
    const size_t slot = from.listing.size(), next = from.digests.size();
    if (const auto digest = next < parameters_.size() ? slots_.read(slot, from.offset, next) : std::nullopt) {
      const bool trains = parameters_[next].requires_grad();
      Reading reading = with(from, next, *digest);
      if (*digest == kNoState) {
        Reading stale = reading;
        stale.waiting.push_back(next);
        stale.surprises += !trains;
        offer(std::move(stale));
      }
      reading.surprises += trains == (*digest == kNoState);
      offer(std::move(reading));
    }
    for (const size_t parameter : from.waiting) {
      if (const auto digest = slots_.read(slot, from.offset, parameter); digest && digest != kNoState) {
        Reading reading = with(from, parameter, *digest);
        std::erase(reading.waiting, parameter);
        offer(std::move(reading));
      }
    }
    // A stale or a repeated slot changes no state, so it matters only how long it is.
    std::set<int64_t> lengths;
    for (size_t parameter = 0; parameter < next; ++parameter) {
      const auto digest = slots_.read(slot, from.offset, parameter);
      if ((digest == kNoState || digest == from.digests[parameter]) &&
          lengths.insert(slots_.length_of(parameter)).second)
        offer(with(from, parameter, kNoState));
    }
  }

  void offer(Reading reading) {
    const size_t slot = reading.listing.size(), next = reading.digests.size();
    if (slots_.size() - slot < parameters_.size() - next + reading.waiting.size()) return;
    work_ += slot + next + 64;
    Future future{slot, next, reading.offset, {}};
    for (const size_t parameter : reading.waiting) std::get<3>(future).insert(slots_.shape_of(parameter));
    const auto [place, is_new] = queue_.try_emplace({reading.surprises, std::move(future)});
    Reading& kept = place->second;
    if (is_new) return void(kept = std::move(reading));
    if (!kept.doubt) kept.doubt = reading.doubt ? reading.doubt : difference(kept, reading);
  }

  static std::optional<size_t> difference(const Reading& a, const Reading& b) {
    if (const auto at = std::ranges::mismatch(a.digests, b.digests).in1; at != a.digests.end())
      return at - a.digests.begin();
    if (const auto at = std::ranges::mismatch(a.waiting, b.waiting).in1; at != a.waiting.end()) return *at;
    return std::nullopt;
  }

  Slots& slots_;
  const std::vector<Tensor>& parameters_;
  std::map<std::pair<size_t, Future>, Reading> queue_;
  std::set<Future> reached_;
  size_t work_ = 0;
};

struct Place {
  size_t slot = 0;
  int64_t offset = 0;
  std::optional<Digest> digest;
};

void keep_parts(LBFGSParamState& state, const Slots& slots, const std::vector<Place>& places) {
  const auto keep = [&, sizes = state.d().sizes().vec()](Tensor& vector) {
    if (!vector.defined() || vector.sizes() != sizes) return;
    std::vector<Tensor> parts;
    for (size_t i = 0; i < places.size(); ++i) parts.push_back(vector.narrow(0, places[i].offset, slots.length_of(i)));
    vector = cat(parts);
  };
  keep(state.d()), keep(state.prev_flat_grad()), keep(state.master());
  std::ranges::for_each(state.old_dirs(), keep);
  std::ranges::for_each(state.old_stps(), keep);
}

}  // namespace

std::string merge_slots(States& states, const std::vector<Tensor>& parameters, std::vector<size_t> listing, Fits fits) {
  constexpr const char* kNoFit = "and tied or shared weights do not account for the rest.";
  Slots slots(states, parameters, fits);
  if (listing.empty()) {
    Search search(slots, parameters);
    const std::optional<Search::Reading> found = search.run();
    if (!found && !search.gave_up()) return kNoFit;
    if (!found || found->doubt)
      return message(
          "and it is not clear which are tied{}. Give the optimizer each tied or shared weight in every place where "
          "the "
          "saving program listed one.",
          found ? message(": several states fit parameter {}, {}", *found->doubt, parameters[*found->doubt]) : "");
    listing = found->listing;
  }

  std::vector<Place> places(parameters.size());
  int64_t offset = 0;
  for (size_t slot = 0; slot < listing.size(); offset += slots.length_of(listing[slot++])) {
    Place& place = places[listing[slot]];
    const std::optional<Digest> digest = slots.read(slot, offset, listing[slot]);
    if (!digest) return kNoFit;
    if (!place.digest || place.digest == kNoState)
      place = {slot, offset, digest};
    else if (digest != kNoState && digest != place.digest)
      return kNoFit;
  }
  if (offset != slots.length()) return kNoFit;

  States merged(parameters.size());
  if (slots.joined()) {
    if (slots.length() > 0) keep_parts(*slots.joined(), slots, places);
    merged[0] = std::move(states[0]);
  } else {
    for (size_t i = 0; i < places.size(); ++i)
      if (places[i].digest != kNoState) merged[i] = std::move(states[places[i].slot]);
  }
  states = std::move(merged);
  return "";
}

}  // namespace pullback::optim
