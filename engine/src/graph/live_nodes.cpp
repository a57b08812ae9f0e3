#include "graph/live_nodes.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <list>

#include "pullback/core/internal/global_mutex.h"

namespace pullback::autograd::live_nodes {
namespace {

using Page = std::array<Node*, 512>;
using Pages = std::list<Page>;

struct Table {
  std::mutex& mutex = new_global_mutex();
  Pages in_use, roomy, crowded;
  size_t next_sorting = 0;  // The count of crowded pages at which they are worth another look.
};

Table& table() {
  static Table& made = *new Table;
  return made;
}

constinit std::atomic<bool> being_read{false};

bool is_roomy(Page& page) {
  const auto is_empty = [](Node*& slot) { return !__atomic_load_n(&slot, __ATOMIC_RELAXED); };
  return std::count_if(page.begin(), page.end(), is_empty) >= std::ssize(page) / 2;
}

// For a caller that has the lock.
void put_back(Page* page) {
  Pages& in_use = table().in_use;
  const auto place = std::find_if(in_use.begin(), in_use.end(), [&](const Page& each) { return &each == page; });
  table().crowded.splice(table().crowded.end(), in_use, place);
}

Page* own_page() { return cursor.end ? reinterpret_cast<Page*>(cursor.end) - 1 : nullptr; }

struct PageReturner {
  ~PageReturner() {
    const std::lock_guard lock(table().mutex);
    if (Page* page = own_page()) put_back(page);
    cursor = {};
  }
};

// The crowded pages are looked at again only when their count has doubled, which keeps the cost of a node constant.
Page& take_page() {
  Table& pages = table();
  if (pages.roomy.empty() && pages.crowded.size() >= pages.next_sorting) {
    for (auto page = pages.crowded.begin(); page != pages.crowded.end();)
      if (const auto here = page++; is_roomy(*here)) pages.roomy.splice(pages.roomy.end(), pages.crowded, here);
    pages.next_sorting = 2 * pages.crowded.size();
  }
  if (pages.roomy.empty()) pages.roomy.emplace_back();
  pages.in_use.splice(pages.in_use.begin(), pages.roomy, pages.roomy.begin());
  return pages.in_use.front();
}

}  // namespace

PULLBACK_THREAD_LOCAL Cursor cursor{};

bool turn_page() noexcept try {
  Page* page = own_page();
  if (!page || !is_roomy(*page)) {
    thread_local const PageReturner returner;
    const std::lock_guard lock(table().mutex);
    if (page) put_back(page);
    cursor = {};
    page = &take_page();
  }
  cursor = {page->data(), page->data() + page->size()};
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

// Either a reader finds the slot empty, or this thread sees the reader and keeps the node's memory until it has left.
void remove(const Node& node) noexcept {
  Node** slot = reinterpret_cast<Node**>(entry_of(node).word & ~uintptr_t{1});
  if (!slot) return;
  if (detail::single_threaded()) return void(*slot = nullptr);
  __atomic_store_n(slot, nullptr, __ATOMIC_SEQ_CST);
  if (!being_read) return;
  const std::lock_guard wait(table().mutex);
}

void note_backward_from(const Node& node) {
  uintptr_t& word = entry_of(node).word;
  __atomic_store_n(&word, __atomic_load_n(&word, __ATOMIC_RELAXED) | 1, __ATOMIC_RELAXED);
}

bool has_started_backward(const Node& node) { return __atomic_load_n(&entry_of(node).word, __ATOMIC_RELAXED) & 1; }

std::vector<Ref<Node>> all() {
  std::vector<Ref<Node>> nodes;
  Table& pages = table();
  const std::lock_guard lock(pages.mutex);
  nodes.reserve((pages.in_use.size() + pages.roomy.size() + pages.crowded.size()) * Page().size());
  being_read = true;
  for (Pages* list : {&pages.in_use, &pages.roomy, &pages.crowded})
    for (Page& page : *list)
      for (Node*& slot : page)
        if (Node* node = __atomic_load_n(&slot, __ATOMIC_SEQ_CST); node && node->try_add_owner())
          nodes.push_back(Ref<Node>::adopt(node));
  being_read = false;
  return nodes;
}

}  // namespace pullback::autograd::live_nodes
