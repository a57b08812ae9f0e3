#include "mpi/reports.h"

#include <algorithm>
#include <sstream>

#include "pullback/core/internal/check.h"

namespace pullback::distributed {
namespace {

std::string place_of(CallSite site) { return site.address ? message(" at {}", site.location()) : ""; }

struct Account {
  explicit Account(const std::string& text) {
    std::istringstream stream(text);
    std::getline(stream, place);
    for (std::string line; std::getline(stream, line);) lines.push_back(line);
  }

  std::string place;
  std::vector<std::string> lines;
};

// Such as "ranks 0-2, 5".
std::string name_ranks(const std::vector<size_t>& ranks) {
  std::string text = ranks.size() == 1 ? "rank" : "ranks";
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    text += message("{} {}", first == 0 ? "" : ",", ranks[first]);
    if (last > first) text += message("-{}", ranks[last]);
  }
  return text;
}

}  // namespace

std::string headline_of(const std::string& statement, CallSite site) {
  return statement.substr(0, statement.find('\n')) + place_of(site);
}

std::string account_of(const Collective& collective) {
  return message("{}\n{}", place_of(collective.site), collective.statement);
}

std::string explain_disagreement(const std::vector<std::string>& accounts) {
  const Account first(accounts[0]);
  for (size_t rank = 1; rank < accounts.size(); ++rank) {
    const Account other(accounts[rank]);
    if (other.lines == first.lines) continue;
    const auto [ours, theirs] =
        std::mismatch(first.lines.begin(), first.lines.end(), other.lines.begin(), other.lines.end());
    const auto says = [](const Account& account, auto line) {
      return (line == account.lines.end() ? "has nothing there" : *line) + account.place;
    };
    return message("rank 0 {}, but rank {} {}. {}", says(first, ours), rank, says(other, theirs),
                   ours == first.lines.begin()
                       ? "Every rank must make the same collective calls, backward included, in the same order."
                       : "Every rank must have the same model.");
  }
  return "the ranks hash the same words differently. Build them all with one standard library.";
}

std::string list_answers(const std::vector<std::optional<std::string>>& answers) {
  std::string text;
  for (auto answer = answers.begin(); answer != answers.end(); ++answer) {
    if (std::find(answers.begin(), answer, *answer) != answer) continue;
    std::vector<size_t> ranks;
    for (size_t rank = 0; rank < answers.size(); ++rank)
      if (answers[rank] == *answer) ranks.push_back(rank);
    text += message("\n  {}: {}", name_ranks(ranks), answer->value_or("no answer; dead, stopped or out of reach"));
  }
  return text;
}

}  // namespace pullback::distributed
