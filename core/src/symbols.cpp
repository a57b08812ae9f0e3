#include "pullback/core/internal/symbols.h"

#include <dlfcn.h>
#include <link.h>

#include <map>
#include <memory>
#include <string_view>

#include "pullback/core/internal/check.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/core/internal/stack.h"

#ifdef PULLBACK_HAS_LIBDW
#include <elfutils/libdwfl.h>
#include <fcntl.h>
#include <unistd.h>
#include <zlib.h>

#include <cstring>
#include <filesystem>

namespace {

// libdw looks only in .debug_aranges, which Clang does not write.
Dwarf_Die* find_compilation_unit(Dwfl_Module* binary, Dwarf_Addr address, Dwarf_Addr* bias) {
  Dwarf_Die* unit = dwfl_module_addrdie(binary, address, bias);
  if (unit && dwarf_haspc(unit, address - *bias) > 0) return unit;
  for (unit = nullptr; (unit = dwfl_module_nextcu(binary, unit, bias));)
    if (dwarf_haspc(unit, address - *bias) > 0) break;
  return unit;
}

bool has_checksum(int file, GElf_Word expected) {
  uLong sum = 0;
  std::vector<Bytef> buffer(1 << 16);
  for (ssize_t count; (count = read(file, buffer.data(), buffer.size())) > 0;) sum = crc32(sum, buffer.data(), count);
  return sum == expected;
}

// By build ID, then where gdb looks for the file that .gnu_debuglink names. libdw's own search may ask a debuginfod
// server, and reading an error must not wait for the network.
int find_debug_file(Dwfl_Module* binary, void** data, const char* name, Dwarf_Addr base, const char* path,
                    const char* link, GElf_Word checksum, char** found) {
  int file = dwfl_build_id_find_debuginfo(binary, data, name, base, path, link, checksum, found);
  if (file >= 0 || !path || !link) return file;
  const std::string folder = std::filesystem::path(path).parent_path();
  for (const std::string& candidate :
       {folder + "/" + link, folder + "/.debug/" + link, "/usr/lib/debug" + folder + "/" + link}) {
    if ((file = open(candidate.c_str(), O_RDONLY | O_CLOEXEC)) < 0) continue;
    if (has_checksum(file, checksum)) return *found = strdup(candidate.c_str()), file;
    close(file);
  }
  return -1;
}

}  // namespace

// backward-cpp has no hooks for these two.
#define dwfl_standard_find_debuginfo find_debug_file
#define dwfl_module_addrdie find_compilation_unit
#define BACKWARD_HAS_DW 1
#include <backward.hpp>
#endif

namespace pullback {
namespace {

std::string without_folders(const std::string& path) { return path.substr(path.rfind('/') + 1); }

bool is_library_header(const SourceLine& line) {
  for (const char* folder :
       {"include/pullback/", "include/torch/", "include/pullback-torch/", "include/c++/", "include/catch2/"})
    if (line.file.find(folder) != std::string::npos) return true;
  return false;
}

// A function's name without its parameters and template arguments, which can run to pages.
std::string short_name(std::string name) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  for (size_t at; (at = name.find(kAnonymous)) != std::string::npos;) name.erase(at, kAnonymous.size());
  if (name.find("{lambda") != std::string::npos || name.find("::$_") != std::string::npos || name == "operator()")
    return "a lambda";
  std::string outside;
  int depth = 0;
  for (const char c : name) {
    if (depth == 0 && (c == '(' || c == '[')) break;
    depth += c == '<';
    if (depth == 0) outside += c;
    depth -= depth > 0 && c == '>';
  }
  return outside;
}

// What addr2line takes: the address as the binary's own file numbers it.
SourceLine offset_in_binary(const char* instruction) {
  Dl_info symbol{};
  link_map* binary = nullptr;
  if (!dladdr1(instruction, &symbol, reinterpret_cast<void**>(&binary), RTLD_DL_LINKMAP))
    return {"an unknown line", 0, ""};
  return {
      message("{}+{:#x}", without_folders(symbol.dli_fname), reinterpret_cast<uintptr_t>(instruction) - binary->l_addr),
      0, ""};
}

#ifdef PULLBACK_HAS_LIBDW
class DebugInformation {
 public:
  // Innermost first.
  std::vector<SourceLine> lines_at(const char* instruction) {
    backward::ResolvedTrace trace = resolve(instruction);
    if (trace.object_filename.empty()) {
      resolver_ = std::make_unique<backward::TraceResolver>();  // The binary was loaded after the resolver was made.
      trace = resolve(instruction);
    }
    if (trace.source.filename.empty() || trace.source.line == 0) return {};

    // Each inliner names the function that was inlined, and the place from which it was called.
    std::vector<SourceLine> lines{{trace.source.filename, static_cast<int>(trace.source.line), ""}};
    for (const auto& inliner : trace.inliners) {
      lines.back().function = short_name(inliner.function);
      lines.push_back({inliner.filename, static_cast<int>(inliner.line), ""});
    }
    lines.back().function = short_name(trace.object_function);
    return lines;
  }

 private:
  backward::ResolvedTrace resolve(const char* instruction) {
    return resolver_->resolve(backward::Trace(const_cast<char*>(instruction), 0));
  }

  std::unique_ptr<backward::TraceResolver> resolver_ = std::make_unique<backward::TraceResolver>();
};
constexpr const char* kHint = "Compile with -g, and do not strip the binary, to see files and lines.";
#else
struct DebugInformation {
  std::vector<SourceLine> lines_at(const char*) { return {}; }
};
constexpr const char* kHint =
    "To see files and lines, build pullback with libdw and backward-cpp, or compile with -g and use addr2line.";
#endif

// The answers are never erased, so the reference outlives the lock.
const std::vector<SourceLine>& all_lines_at(const void* return_address) {
  struct Symbols {
    std::mutex& mutex = new_global_mutex();
    DebugInformation information;
    std::map<const void*, std::vector<SourceLine>> answers;
  };
  static Symbols& symbols = *new Symbols;

  const std::lock_guard lock(symbols.mutex);
  std::vector<SourceLine>& lines = symbols.answers[return_address];
  const char* call = static_cast<const char*>(return_address) - 1;
  if (lines.empty()) lines = symbols.information.lines_at(call);
  if (lines.empty()) lines = {offset_in_binary(call)};
  return lines;
}

}  // namespace

std::string SourceLine::location() const { return line ? message("{}:{}", without_folders(file), line) : file; }

std::vector<SourceLine> source_lines(const void* address) {
  std::vector<SourceLine> lines;
  for (const void* frame : frames_of(address))
    for (const SourceLine& line : all_lines_at(frame)) {
      if (!is_library_header(line)) lines.push_back(line);
      if (line.function == "main") return lines;
    }
  return lines;
}

SourceLine first_source_line(const void* address) {
  const std::vector<const void*> frames = frames_of(address);
  for (const void* frame : frames)
    for (const SourceLine& line : all_lines_at(frame))
      if (!is_library_header(line)) return line;
  return frames.empty() ? SourceLine{"an unknown line", 0, ""} : all_lines_at(frames.front()).back();
}

std::string locate(const void* address) { return first_source_line(address).location(); }

const char* missing_lines_hint() { return kHint; }

}  // namespace pullback
