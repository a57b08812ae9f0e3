#include "pullback/core/internal/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <cstdlib>
#include <set>

#include "heading.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/core/internal/stack.h"

namespace pullback::logging {
namespace {

struct Log {
  std::mutex& mutex = new_global_mutex();
  // Not in spdlog's registry, which belongs to the user's program.
  spdlog::logger logger{"pullback", std::make_shared<spdlog::sinks::stderr_color_sink_st>()};
  std::set<std::pair<const char*, const void*>> warned;

  Log() {
    logger.set_pattern("[%n %^%l%$] %v");
    logger.set_level(spdlog::level::warn);
    const char* wanted = std::getenv("PULLBACK_LOG");
    if (!wanted || !*wanted) return;
    const auto level = spdlog::level::from_str(wanted);
    if (level != spdlog::level::off || std::string_view(wanted) == "off")
      logger.set_level(level);
    else
      logger.warn("PULLBACK_LOG is \"{}\"; it takes debug, info, warn, error or off.", wanted);
  }
};

Log& the_log() {
  static Log& log = *new Log;
  return log;
}

spdlog::level::level_enum translate(Level level) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                                   spdlog::level::err};
  return kLevels[static_cast<int>(level)];
}

// Messages quote names and paths from the user's files, which must not be able to drive a terminal.
std::string without_control_codes(const std::string& text) {
  std::string plain;
  for (const unsigned char c : text)
    plain += (c < ' ' && c != '\n') || c == 0x7f ? message("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
  return plain;
}

}  // namespace

bool enabled(Level level) { return the_log().logger.should_log(translate(level)); }

void write(Level level, const std::string& text) {
  if (!enabled(level)) return;
  const std::string line = without_control_codes(resolve_sites(text));
  const std::lock_guard lock(the_log().mutex);
  the_log().logger.log(translate(level), spdlog::string_view_t(line));
}

bool first_time_here(const char* topic) {
  // In anomaly mode the address names a whole stack.
  const std::vector<const void*> frames = frames_of(Heading::here().site.address);
  const void* address = frames.empty() ? nullptr : frames.front();
  const std::lock_guard lock(the_log().mutex);
  return the_log().warned.emplace(topic, address).second;
}

void warn_here(const std::string& text) { write(Level::Warn, Heading::here().before(text)); }

}  // namespace pullback::logging
