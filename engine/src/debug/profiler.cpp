#include "pullback/engine/profiler.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <map>
#include <set>

#include "debug/files.h"
#include "debug/spans.h"
#include "pullback/core/internal/escape.h"
#include "pullback/core/internal/global_mutex.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/internal/op.h"

namespace pullback {

using debug::Span;

struct ProfilerGuard::Recording {
  struct Event {
    Span span;
    int track;
  };

  Instant start = Instant::clock::now();
  std::map<std::pair<const char*, const void*>, ProfileRow> by_site;
  std::deque<Event> events;
  std::set<std::string, std::less<>> names;  // A node's name may die with the node.
  std::map<int, std::string> tracks;
  int64_t dropped = 0;
};

constinit std::atomic<int> debug::running_profilers{0};

namespace {

using Recording = ProfilerGuard::Recording;

constexpr size_t kMaxEvents = 1'000'000;

std::mutex& profile_mutex = new_global_mutex();  // Guards the list, and every recording.
std::vector<Recording*>& running = *new std::vector<Recording*>;

double seconds(Instant::duration duration) { return std::chrono::duration<double>(duration).count(); }
double cost(const ProfileRow& row) { return row.forward_seconds + row.backward_seconds + row.stream_seconds; }

int own_track() {
  static constinit std::atomic<int> tracks{0};
  thread_local const int track = ++tracks;
  return track;
}

void add_to_totals(Recording& recording, const Span& span) {
  ProfileRow& row = recording.by_site[{span.site.op, span.site.address}];
  const double time = seconds(span.end - span.start - span.nested);
  (span.kind == Span::Kind::Forward    ? row.forward_seconds
   : span.kind == Span::Kind::Backward ? row.backward_seconds
                                       : row.stream_seconds) += time;
  row.calls += span.kind == Span::Kind::Forward;
  row.bytes += span.bytes;
}

void record_on_track(const Span& span, const Stream* stream) {
  const int track = own_track();
  const std::lock_guard lock(profile_mutex);
  for (Recording* recording : running) {
    if (span.start < recording->start) continue;
    if (span.kind != Span::Kind::Inner) add_to_totals(*recording, span);
    if (recording->events.size() == kMaxEvents) {
      ++recording->dropped;
      continue;
    }
    auto name = recording->names.find(span.name);
    if (name == recording->names.end()) name = recording->names.emplace(span.name).first;
    recording->events.push_back({span, track});
    recording->events.back().span.name = *name;
    if (std::string& title = recording->tracks[track]; title.empty())
      title = !stream                     ? message("thread {}", track)
              : stream->device().is_cpu() ? "communication"
                                          : message("{} stream {}", stream->device(), int{stream->id()});
  }
}

void record_stream_span(Stream stream, CallSite site, Instant start, Instant end) {
  record_on_track({Span::Kind::Stream, site.op ? site.op : "kernel", site, start, end}, &stream);
}

std::vector<ProfileRow> grouped(const Recording& recording, std::string (*name_of)(CallSite)) {
  const auto by_site = [&] {
    const std::lock_guard lock(profile_mutex);
    return recording.by_site;
  }();
  std::map<std::string, ProfileRow> groups;
  for (const auto& [site, part] : by_site) {
    ProfileRow& row = groups[name_of({site.first, site.second})];
    row.calls += part.calls;
    row.forward_seconds += part.forward_seconds;
    row.backward_seconds += part.backward_seconds;
    row.stream_seconds += part.stream_seconds;
    row.bytes += part.bytes;
  }
  std::vector<ProfileRow> rows;
  for (auto& [name, row] : groups) rows.emplace_back(std::move(row)).name = name;
  std::stable_sort(rows.begin(), rows.end(), [](const auto& a, const auto& b) { return cost(a) > cost(b); });
  return rows;
}

std::string table_of(const char* title, const std::vector<ProfileRow>& rows, size_t max_rows) {
  double total = 0;
  bool has_streams = false;
  size_t width = 8;
  for (const ProfileRow& row : rows) total += cost(row), has_streams |= row.stream_seconds > 0;
  const size_t shown = std::min(max_rows, rows.size());
  for (size_t i = 0; i < shown; ++i) width = std::max(width, rows[i].name.size());

  std::string table = message("{:<{}}{:>9}{:>13}{:>13}{}{:>8}{:>12}\n", title, width, "calls", "forward ms",
                              "backward ms", has_streams ? "    stream ms" : "", "share", "bytes");
  for (size_t i = 0; i < shown; ++i) {
    const ProfileRow& row = rows[i];
    table += message("{:<{}}{:>9}{:>13.3f}{:>13.3f}{}{:>7.1f}%{:>12}\n", row.name, width, row.calls,
                     row.forward_seconds * 1e3, row.backward_seconds * 1e3,
                     has_streams ? message("{:>13.3f}", row.stream_seconds * 1e3) : "",
                     total > 0 ? 100 * cost(row) / total : 0, readable_bytes(static_cast<double>(row.bytes)));
  }
  return shown < rows.size() ? table + message("and {} more\n", rows.size() - shown) : table;
}

// The profile that PULLBACK_PROFILE asks for.
class WholeRun {
 public:
  explicit WholeRun(const char* path) : path_(path) {}
  ~WholeRun() {
    profiler_.stop();
    if (getpid() != process_) return;
    try {
      std::fputs(profiler_.table().c_str(), stderr);
      profiler_.save_chrome_trace(path_);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "PULLBACK_PROFILE: %s\n", error.what());
    }
  }

 private:
  std::string path_;
  pid_t process_ = getpid();
  ProfilerGuard profiler_;
};

const std::unique_ptr<WholeRun> whole_run = [] {
  const char* path = std::getenv("PULLBACK_PROFILE");
  return path && *path ? std::make_unique<WholeRun>(path) : nullptr;
}();

}  // namespace

void debug::record_span(const Span& span) { record_on_track(span, nullptr); }

ProfilerGuard::ProfilerGuard() : recording_(std::make_unique<Recording>()) {
  const std::lock_guard lock(profile_mutex);
  running.push_back(recording_.get());
  stream_observer = record_stream_span;
  ++debug::running_profilers;
  ++watch::watchers;
}

ProfilerGuard::~ProfilerGuard() { stop(); }

void ProfilerGuard::stop() {
  const std::lock_guard lock(profile_mutex);
  if (std::erase(running, recording_.get()) == 0) return;
  if (running.empty()) stream_observer = nullptr;
  --debug::running_profilers;
  --watch::watchers;
}

std::vector<ProfileRow> ProfilerGuard::by_op() const {
  return grouped(*recording_, [](CallSite site) { return std::string(site.op ? site.op : "other"); });
}

std::vector<ProfileRow> ProfilerGuard::by_line() const {
  return grouped(*recording_, [](CallSite site) { return site.location(); });
}

std::string ProfilerGuard::table(size_t max_rows) const {
  return table_of("op", by_op(), max_rows) + "\n" + table_of("line", by_line(), max_rows);
}

std::string ProfilerGuard::chrome_trace() const {
  constexpr const char* kCategories[] = {"forward", "backward", "backward", "stream"};
  const std::lock_guard lock(profile_mutex);
  std::string json = R"({"traceEvents": [)"
                     "\n"
                     R"({"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "pullback"}})";
  for (const auto& [track, title] : recording_->tracks)
    json += ",\n" + message(R"({{"ph": "M", "pid": 1, "tid": {}, "name": "thread_name", "args": {{"name": {}}}}})",
                            track, json_string(title));
  std::map<const void*, std::string> lines;
  for (const auto& [span, track] : recording_->events) {
    std::string& line = lines[span.site.address];
    if (line.empty()) line = json_string(span.site.location());
    json +=
        ",\n" + message(R"({{"ph": "X", "pid": 1, "tid": {}, "name": {}, "cat": "{}", "ts": {:.3f}, "dur": {:.3f}, )"
                        R"("args": {{"line": {}, "bytes": {}}}}})",
                        track, json_string(span.name), kCategories[static_cast<int>(span.kind)],
                        seconds(span.start - recording_->start) * 1e6, seconds(span.end - span.start) * 1e6, line,
                        span.bytes);
  }
  return json + message("\n], \"otherData\": {{\"dropped_events\": {}}}}}\n", recording_->dropped);
}

void ProfilerGuard::save_chrome_trace(const std::string& path) const { debug::write_file(path, chrome_trace()); }

}  // namespace pullback
