#include "pullback/core/error.h"

#include <list>
#include <mutex>

#include "heading.h"
#include "pullback/core/internal/check.h"
#include "pullback/core/internal/entry.h"
#include "pullback/core/internal/stack.h"
#include "pullback/core/internal/symbols.h"

namespace pullback {

PULLBACK_THREAD_LOCAL Caller caller{};

Heading Heading::here() {
  Heading heading{caller.site, caller.module ? caller.module->path() : ""};
  if (!heading.site.address) heading.site.address = find_user_address();
  return heading;
}

std::string Heading::before(const std::string& text) const {
  std::string place = site.address ? describe(site) : "";
  if (!module_path.empty()) place += (place.empty() ? "in " : ", in ") + module_path;
  const std::string title = !site.op ? place : place.empty() ? site.op : message("{} ({})", site.op, place);
  return title.empty() ? text : title + ": " + text;
}

struct Error::Details {
  Heading heading = Heading::here();
  std::string problem;
  std::mutex mutex;
  std::string notes;
  bool text_is_current = false;
  std::list<std::string> texts;  // Every answer of what() so far, since callers may still hold the earlier ones.
};

Error::Error(std::string problem) : details_(std::make_shared<Details>()) {
  details_->problem = std::move(problem);
  // The call may have come from a function in our headers that was not inlined; its callers then give the user's line.
  const void*& address = details_->heading.site.address;
  if (address) address = capture_stack(address);
}

const char* Error::what() const noexcept try {
  const std::lock_guard lock(details_->mutex);
  if (!details_->text_is_current)
    details_->texts.push_back(resolve_sites(details_->heading.before(details_->problem + details_->notes)));
  details_->text_is_current = true;
  return details_->texts.back().c_str();
} catch (const std::exception&) {
  return details_->problem.c_str();
}

std::string Error::msg() const { return resolve_sites(details_->problem); }
CallSite Error::site() const { return details_->heading.site; }
const std::string& Error::module_path() const { return details_->heading.module_path; }

Backtrace Error::backtrace() const {
  Backtrace text;
  if (const void* address = site().address)
    for (const SourceLine& line : source_lines(address)) text += message("{} in {}\n", line.location(), line.function);
  return text;
}

void Error::add_context(std::string note) {
  const std::lock_guard lock(details_->mutex);
  details_->notes += "\n" + std::move(note);
  details_->text_is_current = false;
}

void detail::throw_out_of_range(const char* what, size_t index, size_t size) {
  fail<IndexError>("{}: position {} is out of range for {} elements.", what, static_cast<int64_t>(index), size);
}

}  // namespace pullback
