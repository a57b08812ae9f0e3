#include "io/misfit.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "io/source.h"

namespace pullback::serialize::detail {
namespace {

constexpr size_t kNamesShown = 3;

std::array<std::pair<const char*, const std::vector<std::string>*>, 3> kinds_of(const LoadReport& report) {
  return {{{"missing", &report.missing}, {"misshapen", &report.misshapen}, {"surplus", &report.surplus}}};
}

// The commonest text that, put before one of `shorter`, gives one of `longer`; if that explains half of `shorter`.
std::string common_prefix(const std::vector<std::string>& longer, const std::vector<std::string>& shorter) {
  const std::set<std::string_view> endings(shorter.begin(), shorter.end());
  std::map<std::string_view, size_t> votes;
  std::string_view best;
  size_t most = 0;
  for (const std::string_view key : longer) {
    for (size_t dot = key.find('.'); dot != std::string_view::npos; dot = key.find('.', dot + 1)) {
      if (!endings.contains(key.substr(dot + 1))) continue;
      if (const size_t count = ++votes[key.substr(0, dot + 1)]; count > most)
        most = count, best = key.substr(0, dot + 1);
    }
  }
  return 2 * most >= shorter.size() ? std::string(best) : "";
}

}  // namespace

std::string count_misfits(const LoadReport& report) {
  std::string text;
  for (const auto& [kind, keys] : kinds_of(report))
    if (!keys->empty()) text += message("{}{} {}", text.empty() ? "" : ", ", keys->size(), kind);
  return text;
}

std::string list_misfits(const LoadReport& report, FunctionRef<std::string(const std::string&)> shapes) {
  std::string text;
  for (const auto& [kind, keys] : kinds_of(report)) {
    for (size_t i = 0; i < std::min(keys->size(), kNamesShown); ++i) {
      text += (i == 0 ? message("\n  {}: ", kind) : ", ") + in_quotes((*keys)[i]);
      if (keys == &report.misshapen) text += shapes((*keys)[i]);
    }
    if (keys->size() > kNamesShown) text += message(" and {} more", keys->size() - kNamesShown);
  }
  return text;
}

PrefixHint find_prefix(const LoadReport& report, const std::string& root) {
  const auto relative = [&](std::vector<std::string> keys) {
    for (std::string& key : keys) key.erase(0, root.size());
    return keys;
  };
  const std::vector<std::string> missing = relative(report.missing), surplus = relative(report.surplus);
  if (const std::string extra = common_prefix(surplus, missing); !extra.empty()) return {root + extra, ""};
  return {"", common_prefix(missing, surplus)};
}

}  // namespace pullback::serialize::detail
