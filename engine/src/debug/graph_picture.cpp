#include "pullback/engine/graph_picture.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <tuple>

#include "debug/drawn_graph.h"
#include "debug/files.h"
#include "pullback/core/internal/escape.h"
#include "tensor/tensor_impl.h"

namespace pullback {
namespace {

using autograd::Node;
using Nan = debug::NodeRecord::Nan;
using Path = debug::GroupPath;
using Graph = debug::DrawnGraph;
using Item = Graph::Item;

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
  std::map<std::tuple<Path, const void*, size_t, const char*>, size_t> known;
  for (const Item& item : graph.items) {
    const bool in_module = folding.module_depth > 0 && item.path->size() >= folding.module_depth;
    Path path(item.path->begin(), item.path->begin() + std::min(folding.module_depth, item.path->size()));
    const void* call = in_module ? nullptr : folding.by_line ? item.line : item.identity.first;
    const size_t edge = in_module || folding.by_line ? 0 : item.identity.second;
    const char* op = in_module ? nullptr : item.is_leaf() ? "" : item.node->site().op;
    const size_t box = std::min(limit - 1, known.try_emplace({path, call, edge, op}, known.size()).first->second);
    if (box == boxes.all.size()) {
      std::string module = in_module ? path.back().name : "";
      if (in_module) path.pop_back();
      boxes.all.push_back({std::move(path), std::move(module), {}});
    }
    boxes.all[box].items.push_back(&item);
    boxes.box_of.push_back(box);
  }
  return boxes;
}

Boxes least_folded(const Graph& graph, size_t limit) {
  for (const bool by_line : {false, true})
    for (size_t depth = graph.depth + 1; depth > 0; --depth)
      if (Boxes boxes = fold(graph, {depth, by_line}, limit + 1); boxes.all.size() <= limit) return boxes;
  return fold(graph, {0, true}, limit);
}

std::string name_in(const PictureOptions& options, const Node& node) {
  for (const auto& entry : options.names)
    if (node_of(entry.second) == &node) return entry.first;
  return "";
}

// White for ordinary sizes, and from there to blue or to orange, evenly in the logarithm.
std::string colour_of(double gradient) {
  constexpr double kSmall = -3, kLarge = 1, kDecades = 6;
  constexpr int kVanished[] = {0x5b, 0x9b, 0xd5}, kExploded[] = {0xf5, 0x9e, 0x1b};
  const double power = std::log10(gradient);
  const double distance = std::clamp((power - std::clamp(power, kSmall, kLarge)) / kDecades, -1.0, 1.0);
  std::string colour = "#";
  for (const int channel : distance < 0 ? kVanished : kExploded)
    colour += message("{:02x}", std::lround(255 + (channel - 255) * std::abs(distance)));
  return colour;
}

// The sizes of the gradients of a box's oldest and newest nodes, where they are known.
struct Shading {
  explicit Shading(const Box& box) {
    for (const Item* item : box.items) {
      if (item->gradient < 0 || item->is_leaf() != box.items[0]->is_leaf()) continue;
      if (newest < 0) newest = item->gradient;
      oldest = item->gradient;
    }
  }

  std::string text() const {
    const std::string first = message("{:.0e}", oldest), last = message("{:.0e}", newest);
    return newest < 0 ? "" : first == last ? "gradient " + first : message("gradient {} … {}", first, last);
  }

  double oldest = -1, newest = -1;
};

std::string attributes_of(const Box& box, const PictureOptions& options) {
  const Item& newest = *box.items[0];
  size_t saved = 0;
  Nan nan = Nan::None;
  bool one_call = true, alone = box.module.empty();
  for (const Item* item : box.items) {
    saved += item->saved_bytes;
    nan = std::max(nan, item->nan);
    one_call = one_call && item->line == newest.line && item->is_leaf() == newest.is_leaf();
    alone = alone && item->identity == newest.identity;
  }
  const Node& node = *newest.node;
  const std::string title = !box.module.empty() ? box.module
                            : !one_call         ? "the rest"
                            : newest.is_leaf()  ? (alone ? "leaf" : "leaves")
                            : alone             ? node.name()
                                                : node.site().op;
  const std::string name =
      alone ? debug::name_of_copies(name_in(options, *box.items.back()->node), name_in(options, node)) : "";
  const Geometry* result = node.num_inputs() > 0 ? node.input_geometry(0) : nullptr;
  const Shading shading(box);
  const std::string label = label_of({
      name,
      newest.is_leaf() && !name.empty() ? "" : title,
      alone ? "" : message("{} node{}", box.items.size(), box.items.size() == 1 ? "" : "s"),
      result ? describe(*result) : "",
      saved ? message("saves {}{}", readable_bytes(static_cast<double>(saved)),
                      alone && box.items.size() > 1 ? " in all" : "")
            : "",
      shading.text(),
      newest.is_leaf() ? "" : node.site().location(),
      nan == Nan::Made ? "NaN made here" : "",
  });
  const std::string colour = nan == Nan::Made      ? "#f4978e"
                             : nan == Nan::Carried ? "#fde2df"
                             : shading.newest >= 0 ? colour_of(shading.oldest) + ":" + colour_of(shading.newest)
                             : newest.is_leaf()    ? "gray92"
                                                   : "white";
  return message("label={}, fillcolor=\"{}\"{}{}", label, colour, nan == Nan::None ? "" : ", color=\"#c1121f\"",
                 !alone             ? ", shape=box3d, style=filled"
                 : newest.is_leaf() ? ", style=filled"
                                    : "");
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
      dot += message("subgraph cluster_{} {{\nlabel={};\nstyle={};\n", clusters++, label_of({open.back().name}),
                     open.back().repeat ? "\"rounded,dashed,bold\"" : "rounded");
    }
    dot += message("n{} [{}];\n", box, attributes_of(boxes.all[box], options));
  }
  for (; !open.empty(); open.pop_back()) dot += "}\n";
  return dot;
}

// They point the way that values flow in forward. One that leads only from a copy to a later copy is dashed.
std::string arrows(Graph& graph, const Boxes& boxes) {
  struct Arrow {
    bool carries_nan = false, loops = true;
  };
  std::map<std::pair<size_t, size_t>, Arrow> all;
  for (const Item& item : graph.items)
    graph.for_each_operand(item, [&](const Item& operand) {
      const size_t from = boxes.box_of[&operand - graph.items.data()], to = boxes.box_of[&item - graph.items.data()];
      if (from == to) return;
      Arrow& arrow = all[{from, to}];
      arrow.carries_nan |= item.nan != Nan::None && operand.nan != Nan::None;
      arrow.loops &= item.repeat && item.repeat == operand.repeat && item.copy != operand.copy;
    });
  std::string dot;
  for (const auto& [ends, arrow] : all)
    dot += message("n{} -> n{}{}{};\n", ends.first, ends.second,
                   arrow.carries_nan ? " [color=\"#c1121f\", penwidth=2]" : "",
                   arrow.loops ? " [style=dashed, constraint=false]" : "");
  return dot;
}

std::string render(const std::string& dot, const std::string& extension) {
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;
  const File input(std::tmpfile(), std::fclose), output(std::tmpfile(), std::fclose);
  PULLBACK_CHECK(
      input && output && std::fputs(dot.c_str(), input.get()) >= 0 && std::fseek(input.get(), 0, SEEK_SET) == 0,
      FileError, "cannot write a temporary file: {}.", std::strerror(errno));

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(input.get()), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(output.get()), STDOUT_FILENO);
  std::string program = "dot", format = "-T" + extension;
  char* const arguments[] = {program.data(), format.data(), nullptr};
  pid_t child = 0;
  const int problem = posix_spawnp(&child, program.c_str(), &actions, nullptr, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  PULLBACK_CHECK(problem == 0, FileError, "cannot run Graphviz's dot: {}. Install graphviz, or save a .dot file.",
                 std::strerror(problem));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  PULLBACK_CHECK(status == 0, FileError, "Graphviz's dot failed with status {}. Save a .dot file to look into it.",
                 status);

  std::rewind(output.get());
  std::string picture;
  char piece[4096];
  while (const size_t count = std::fread(piece, 1, sizeof piece, output.get())) picture.append(piece, count);
  return picture;
}

}  // namespace

std::string graph_to_dot(TensorList outputs, const PictureOptions& options) {
  PULLBACK_OP("graph_to_dot", on_any_device(outputs));
  PULLBACK_CHECK(options.max_nodes > 0, ValueError, "max_nodes is 0, and must be at least 1.");
  Graph graph(outputs);
  PULLBACK_CHECK(!graph.items.empty(), AutogradError, "no output has a history, so there is no graph to draw.");
  const Boxes boxes = least_folded(graph, options.max_nodes);
  constexpr const char* kLegend =
      "label=\"Each gradient is given by its largest element: blue is small, and orange is large.\";\n";
  const bool shaded =
      std::any_of(graph.items.begin(), graph.items.end(), [](const Item& item) { return item.gradient >= 0; });
  return "digraph pullback {\n"
         "graph [fontname=Helvetica, fontsize=11, labeljust=l, style=rounded, color=gray60, ranksep=0.3, "
         "newrank=true];\n"
         "node [fontname=Helvetica, fontsize=10, shape=box, style=\"filled,rounded\", gradientangle=270];\n"
         "edge [color=gray40, arrowsize=0.7];\n" +
         boxes_in_clusters(boxes, options) + arrows(graph, boxes) + (shaded ? kLegend : "") + "}\n";
}

void save_graph(TensorList outputs, const std::string& path, const PictureOptions& options) {
  PULLBACK_OP("save_graph", on_any_device(outputs));
  PULLBACK_CHECK(path.ends_with(".dot") || path.ends_with(".svg") || path.ends_with(".png"), ValueError,
                 "the path {} must end in .dot, .svg or .png.", path);
  const std::string dot = graph_to_dot(outputs, options);
  debug::write_file(path, path.ends_with(".dot") ? dot : render(dot, path.substr(path.size() - 3)));
}

}  // namespace pullback
