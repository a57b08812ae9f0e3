#pragma once

#include <optional>
#include <string>
#include <vector>

#include "collective.h"

/// The words for what has gone wrong between ranks.
namespace pullback::distributed {

/// The first line of the statement, and the user's line: "calls barrier at train.cpp:40".
std::string headline_of(const std::string& statement, CallSite site);

/// What a rank sends for `explain_disagreement`.
std::string account_of(const Collective& collective);
/// Names rank 0 and the first rank that differs from it, and the first line on which they do.
std::string explain_disagreement(const std::vector<std::string>& accounts);

/// A line for each answer to a roll call, with the ranks that gave it.
std::string list_answers(const std::vector<std::optional<std::string>>& answers);

}  // namespace pullback::distributed
