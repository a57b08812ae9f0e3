#pragma once

#include <string>

#include "pullback/core/function_ref.h"
#include "pullback/train/io/archive.h"

// The wording of a load that does not fit its module.
namespace pullback::serialize::detail {

/// Such as `40 missing, 2 misshapen`.
std::string count_misfits(const LoadReport& report);
/// A line for each kind, with its first few names. `shapes` follows a misshapen entry's name.
std::string list_misfits(const LoadReport& report, FunctionRef<std::string(const std::string&)> shapes);

/// Where missing and surplus names differ by a prefix, at most one of these is not empty.
struct PrefixHint {
  std::string extra, lacking;
};
/// `root` is the prefix that the load already has.
PrefixHint find_prefix(const LoadReport& report, const std::string& root);

}  // namespace pullback::serialize::detail
