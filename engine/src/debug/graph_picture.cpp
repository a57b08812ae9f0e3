#include "pullback/engine/graph_picture.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <unordered_map>

#include "debug/files.h"
#include "debug/node_record.h"
#include "debug/walk.h"
#include "graph/saved_tensor.h"
#include "pullback/core/internal/escape.h"
#include "pullback/core/internal/stack.h"

namespace pullback {
namespace {

using autograd::Node;
using Nan = debug::NodeRecord::Nan;
using Path = std::vector<std::string>;

constexpr size_t kLongestName = 60;

// A DOT string. Graphviz expands entities and backslashes in labels, so those are escaped too.
std::string label_of(const std::vector<std::string>& lines) {
  std::string label;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    if (!label.empty()) label += "\\n";
    for (const char c : valid_utf8(line.size() > kLongestName ? message("{}...", line.substr(0, kLongestName)) : line))
      if (c == '"' || c == '\\')
        label += {'\\', c};
      else if (c == '&' || c == '\n')
        label += c == '&' ? "&amp;" : "\\n";
      else
        label += static_cast<unsigned char>(c) < ' ' ? '?' : c;
  }
  return '"' + label + '"';
}

Path split(const std::string& path) {
  Path parts;
  for (size_t start = 0, end = 0; start < path.size(); start = end + 1)
    parts.push_back(path.substr(start, (end = std::min(path.find('.', start), path.size())) - start));
  return parts;
}

struct Item {
  Node* node;
  const Path* module;
  const void* line;
  Nan nan;
  size_t saved_bytes = 0;

  bool is_leaf() const { return node->kind() == Node::Kind::Accumulator; }
};

// The graph's nodes, newest first, with what the picture shows of them.
class Graph {
 public:
  explicit Graph(TensorList outputs) {
    std::vector<Node*> nodes = debug::nodes_behind(outputs);
    std::stable_sort(nodes.begin(), nodes.end(), [](Node* a, Node* b) { return a->sequence_nr() > b->sequence_nr(); });
    for (Node* node : nodes) add(*node);
    for (const Item& item : items) for_each_operand(item, [&](Item& operand) { adopt_leaf(item, operand); });
    close_gaps_in_nan_path();
  }

  template <class Visitor>
  void for_each_operand(const Item& item, Visitor visit) {
    for (const autograd::Edge& edge : item.node->next_edges())
      if (edge.is_valid()) visit(items[position.at(edge.function.get())]);
  }

  std::vector<Item> items;
  std::unordered_map<const Node*, size_t> position;
  size_t depth = 0;

 private:
  void add(Node& node) {
    const auto [path, is_new] = paths_.try_emplace(node.module());
    if (is_new && node.module()) path->second = split(node.module()->path());
    depth = std::max(depth, path->second.size());
    const debug::NodeRecord* record = debug::record_of(node);
    const std::vector<const void*> frames = frames_of(node.site().address);
    Item item{&node, &path->second, frames.empty() ? nullptr : frames[0],
              debug::met_latest_anomaly(node) ? Nan::Made
              : record                        ? record->nan
                                              : Nan::None};
    // A buffer that several nodes save is charged to one of them.
    for (const autograd::SavedTensor& saved : node.saved())
      if (saved.storage() && counted_.insert(saved.storage()).second) item.saved_bytes += saved.storage()->nbytes();
    position[&node] = items.size();
    items.push_back(item);
  }

  // A leaf is drawn with the first op that used it.
  static void adopt_leaf(const Item& user, Item& operand) {
    if (operand.is_leaf()) operand.module = user.module, operand.line = user.line;
  }

  // Views, and the inner nodes of a composite op, are not scanned. They are on the path if they lie between its parts.
  void close_gaps_in_nan_path() {
    std::vector<bool> feeds_nan(items.size());
    for (size_t i = 0; i < items.size(); ++i)
      if (items[i].nan == Nan::Carried || (items[i].nan == Nan::None && feeds_nan[i]))
        for_each_operand(items[i], [&](Item& operand) { feeds_nan[&operand - items.data()] = true; });
    for (size_t i = items.size(); i-- > 0;)
      for_each_operand(items[i], [&](const Item& operand) {
        if (feeds_nan[i] && operand.nan != Nan::None) items[i].nan = std::max(items[i].nan, Nan::Carried);
      });
  }

  std::map<const ModuleLabel*, Path> paths_;
  std::set<const Storage*> counted_;
};

// How much is drawn as one box.
struct Folding {
  size_t module_depth;  // Modules this deep are one box each; zero for none.
  bool by_line;         // So are the other nodes of each call in the source.
};

struct Box {
  Path cluster;
  std::string module;  // If it stands for a whole one.
  std::vector<const Item*> items;
};

struct Boxes {
  std::vector<Box> all;
  std::vector<size_t> box_of;  // For each item.
};

// Where even `folding` leaves more than `limit` boxes, the oldest nodes share the last one.
Boxes fold(const Graph& graph, Folding folding, size_t limit) {
  Boxes boxes;
  std::map<std::tuple<Path, const void*, const char*>, size_t> known;
  for (const Item& item : graph.items) {
    const bool in_module = folding.module_depth > 0 && item.module->size() >= folding.module_depth;
    Path path(item.module->begin(), item.module->begin() + std::min(folding.module_depth, item.module->size()));
    const void* call = in_module ? nullptr : folding.by_line ? item.line : item.node;
    const char* op = in_module ? nullptr : item.is_leaf() ? "" : item.node->site().op;
    const size_t box = std::min(limit - 1, known.try_emplace({path, call, op}, known.size()).first->second);
    if (box == boxes.all.size()) {
      std::string module = in_module ? path.back() : "";
      if (in_module) path.pop_back();
      boxes.all.push_back({std::move(path), std::move(module), {}});
    }
    boxes.all[box].items.push_back(&item);
    boxes.box_of.push_back(box);
  }
  return boxes;
}

Boxes least_folded(const Graph& graph, size_t limit) {
  if (graph.items.size() <= limit) return fold(graph, {graph.depth + 1, false}, limit);
  for (const bool by_line : {false, true})
    for (size_t depth = graph.depth + by_line; depth > 0; --depth)
      if (Boxes boxes = fold(graph, {depth, by_line}, limit + 1); boxes.all.size() <= limit) return boxes;
  return fold(graph, {0, true}, limit);
}

std::string name_in(const PictureOptions& options, const Node& node) {
  for (const auto& entry : options.names)
    if (node_of(entry.second) == &node) return entry.first;
  return "";
}

std::string attributes_of(const Box& box, const PictureOptions& options) {
  const Item& newest = *box.items[0];
  size_t saved = 0;
  Nan nan = Nan::None;
  bool one_call = true;
  for (const Item* item : box.items) {
    saved += item->saved_bytes;
    nan = std::max(nan, item->nan);
    one_call = one_call && item->line == newest.line && item->is_leaf() == newest.is_leaf();
  }
  const Node& node = *newest.node;
  const bool alone = box.items.size() == 1 && box.module.empty();
  const std::string title = !box.module.empty() ? box.module
                            : !one_call         ? "the rest"
                            : newest.is_leaf()  ? (alone ? "leaf" : "leaves")
                            : alone             ? node.name()
                                                : node.site().op;
  const std::string name = alone ? name_in(options, node) : "";
  const Geometry* result = node.num_inputs() > 0 ? node.input_geometry(0) : nullptr;
  const std::string label = label_of({
      name,
      newest.is_leaf() && !name.empty() ? "" : title,
      alone ? "" : message("{} node{}", box.items.size(), box.items.size() == 1 ? "" : "s"),
      result ? describe(*result) : "",
      saved ? "saves " + readable_bytes(static_cast<double>(saved)) : "",
      newest.is_leaf() ? "" : node.site().location(),
      nan == Nan::Made ? "NaN made here" : "",
  });
  const char* colour = nan == Nan::Made      ? "#f4978e"
                       : nan == Nan::Carried ? "#fde2df"
                       : newest.is_leaf()    ? "#d7e9f7"
                                             : "white";
  return message("label={}, fillcolor=\"{}\"{}{}", label, colour, nan == Nan::None ? "" : ", color=\"#c1121f\"",
                 alone ? "" : ", shape=box3d, style=filled");
}

// In order of their paths, boxes fall into nested clusters.
std::string boxes_in_clusters(const Boxes& boxes, const PictureOptions& options) {
  std::multimap<Path, size_t> sorted;
  for (size_t i = 0; i < boxes.all.size(); ++i) sorted.emplace(boxes.all[i].cluster, i);
  std::string dot;
  Path open;
  int clusters = 0;
  for (const auto& [path, box] : sorted) {
    for (; open.size() > path.size() || !std::equal(open.begin(), open.end(), path.begin()); open.pop_back())
      dot += "}\n";
    while (open.size() < path.size()) {
      open.push_back(path[open.size()]);
      dot += message("subgraph cluster_{} {{\nlabel={};\n", clusters++, label_of({open.back()}));
    }
    dot += message("n{} [{}];\n", box, attributes_of(boxes.all[box], options));
  }
  for (; !open.empty(); open.pop_back()) dot += "}\n";
  return dot;
}

// They point the way that values flow in forward.
std::string arrows(Graph& graph, const Boxes& boxes) {
  std::map<std::pair<size_t, size_t>, bool> carries_nan;
  for (const Item& item : graph.items)
    graph.for_each_operand(item, [&](const Item& operand) {
      const size_t from = boxes.box_of[&operand - graph.items.data()], to = boxes.box_of[&item - graph.items.data()];
      if (from != to) carries_nan[{from, to}] |= item.nan != Nan::None && operand.nan != Nan::None;
    });
  std::string dot;
  for (const auto& [ends, nan] : carries_nan)
    dot += message("n{} -> n{}{};\n", ends.first, ends.second, nan ? " [color=\"#c1121f\", penwidth=2]" : "");
  return dot;
}

std::string render_svg(const std::string& dot) {
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
  const File input(std::tmpfile(), std::fclose), output(std::tmpfile(), std::fclose);
  PULLBACK_CHECK(
      input && output && std::fputs(dot.c_str(), input.get()) >= 0 && std::fseek(input.get(), 0, SEEK_SET) == 0,
      FileError, "cannot write a temporary file: {}.", std::strerror(errno));

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(output.get()), STDOUT_FILENO);
  char program[] = "dot", format[] = "-Tsvg";
  char* const arguments[] = {program, format, nullptr};
  pid_t child = 0;
  const int problem = posix_spawnp(&child, program, &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  PULLBACK_CHECK(problem == 0, FileError, "cannot run Graphviz's dot: {}. Install graphviz, or save a .dot file.",
                 std::strerror(problem));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  PULLBACK_CHECK(status == 0, FileError, "Graphviz's dot failed with status {}. Save a .dot file to look into it.",
                 status);

  std::rewind(output.get());
  std::string svg;
  char piece[4096];
  while (const size_t count = std::fread(piece, 1, sizeof piece, output.get())) svg.append(piece, count);
  return svg;
}

}  // namespace

std::string graph_to_dot(TensorList outputs, const PictureOptions& options) {
  PULLBACK_OP("graph_to_dot", on_any_device(outputs));
  PULLBACK_CHECK(options.max_nodes > 0, ValueError, "max_nodes is 0, and must be at least 1.");
  Graph graph(outputs);
  PULLBACK_CHECK(!graph.items.empty(), AutogradError, "no output has a history, so there is no graph to draw.");
  const Boxes boxes = least_folded(graph, options.max_nodes);
  return "digraph pullback {\n"
         "graph [fontname=Helvetica, fontsize=11, labeljust=l, style=rounded, color=gray60, ranksep=0.3];\n"
         "node [fontname=Helvetica, fontsize=10, shape=box, style=\"filled,rounded\"];\n"
         "edge [color=gray40, arrowsize=0.7];\n" +
         boxes_in_clusters(boxes, options) + arrows(graph, boxes) + "}\n";
}

void save_graph(TensorList outputs, const std::string& path, const PictureOptions& options) {
  PULLBACK_OP("save_graph", on_any_device(outputs));
  PULLBACK_CHECK(path.ends_with(".dot") || path.ends_with(".svg"), ValueError, "the path {} must end in .dot or .svg.",
                 path);
  const std::string dot = graph_to_dot(outputs, options);
  debug::write_file(path, path.ends_with(".svg") ? render_svg(dot) : dot);
}

}  // namespace pullback
