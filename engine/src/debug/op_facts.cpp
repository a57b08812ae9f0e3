#include "debug/op_facts.h"

#include <unordered_map>

namespace pullback {

constinit const OpNotes::Entry* OpNotes::Entry::first = nullptr;

namespace debug {
namespace {

std::unordered_map<std::string_view, OpNotes> gather_notes() {
  std::unordered_map<std::string_view, OpNotes> all;
  for (const OpNotes::Entry* entry = OpNotes::Entry::first; entry; entry = entry->next)
    for (const char* const* name = entry->names; *name; ++name) {
      OpNotes& notes = all[*name];
      notes.traits |= entry->notes.traits;
      for (const auto remedy :
           {&OpNotes::nan, &OpNotes::nan_of_infinities, &OpNotes::infinity, &OpNotes::slope, &OpNotes::vanishing})
        if (entry->notes.*remedy) notes.*remedy = entry->notes.*remedy;
    }
  return all;
}

}  // namespace

OpFacts::OpFacts(const char* name) : base_(name ? name : "") {
  static const auto& all = *new auto(gather_notes());
  static constexpr OpNotes kNone;
  in_place_ = base_.ends_with('_') && !base_.starts_with("__");
  base_.remove_suffix(in_place_ ? 1 : base_.ends_with("_out") ? 4 : 0);
  const auto found = all.find(base_);
  notes_ = found == all.end() ? &kNone : &found->second;
}

}  // namespace debug
}  // namespace pullback
