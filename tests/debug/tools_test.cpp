#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "debug/lines.h"
#include "pullback/core/internal/entry.h"
#include "pullback/core/internal/pool.h"
#include "pullback/ops/ops.h"
#include "support/testing.h"

using namespace pullback;
using namespace testing;
using autograd::DetectAnomalyGuard;

namespace {

constexpr size_t kBytes = 4 << 20;

size_t count_of(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = 0; (at = text.find(part, at)) != std::string::npos; at += part.size()) ++count;
  return count;
}

std::string contents_of(const std::string& path) {
  std::string text;
  if (std::FILE* file = std::fopen(path.c_str(), "r")) {
    for (int c; (c = std::fgetc(file)) != EOF;) text += static_cast<char>(c);
    std::fclose(file);
  }
  return text;
}

struct TemporaryFile {
  explicit TemporaryFile(const std::string& suffix) : path("/tmp/pullback-XXXXXX" + suffix) {
    ::close(mkstemps(path.data(), static_cast<int>(suffix.size())));
  }
  ~TemporaryFile() { std::remove(path.c_str()); }
  std::string path;
};

void* new_mapping() { return mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

__attribute__((noinline, no_sanitize("address"))) Tensor over_a_local_array() {
  float local[16384] = {};
  return from_blob(local, {16384});
}

Ref<ModuleLabel> module_in(const Ref<ModuleLabel>& parent, const std::string& name) {
  Ref<ModuleLabel> label = ModuleLabel::make();
  label->place(parent, name);
  return label;
}

const ProfileRow& row_named(const std::vector<ProfileRow>& rows, const std::string& name) {
  const auto row = std::find_if(rows.begin(), rows.end(), [&](const ProfileRow& each) { return each.name == name; });
  REQUIRE(row != rows.end());
  return *row;
}

}  // namespace

// This comes first, while the process has one thread and can be forked safely.
#if !defined(PULLBACK_ADDRESS_SANITIZER) && !defined(__SANITIZE_THREAD__)
TEST_CASE("the fault handler names the op and the buffer, and the process dies of its signal") {
  const TemporaryFile log(".txt");
  void* memory = new_mapping();
  AT(borrowed, const Tensor tensor = from_blob(memory, {kBytes / 4}));
  const auto [used, use] = std::pair(std::string(HERE), [&] { return tensor.clone(); });
  const pid_t child = fork();
  if (child == 0) {
    if (!std::freopen(log.path.c_str(), "w", stderr)) std::_Exit(1);
    std::signal(SIGSEGV, SIG_DFL);
    install_fault_handler();
    const ThreadCount threads(4);
    mprotect(static_cast<char*>(memory) + kBytes / 2, kBytes / 2, PROT_NONE);
    use();
    std::_Exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  munmap(memory, kBytes);
  INFO(contents_of(log.path));
  CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV));
  CHECK(mentions(contents_of(log.path), {"clone (" + used, "from_blob (" + borrowed, "the fault is in this buffer"}));
}
#endif

TEST_CASE("anomaly mode refuses a borrowed buffer that is gone, even in part") {
  const DetectAnomalyGuard anomalies;
  char* memory = static_cast<char*>(new_mapping());
  AT(borrowed, const Tensor tensor = from_blob(memory, {kBytes / 4}));
  const Tensor first = tensor.fill_(1)[0];
  munmap(memory + kBytes / 2, kBytes / 2);
  CHECK_REFUSED(first + 1, ValueError, "not all mapped", "from_blob (" + borrowed, "from_vector");
  munmap(memory, kBytes / 2);
  CHECK_REFUSED(over_a_local_array().sum(), ValueError, "has returned");

  float alive[] = {1, 2};
  CHECK(from_blob(alive, {2}).sum().item<float>() == 3);
#ifdef PULLBACK_ADDRESS_SANITIZER
  const Tensor freed = from_blob(std::vector<float>(100).data(), {100});
  CHECK_REFUSED(freed.sum(), ValueError, "AddressSanitizer");
#endif
}

TEST_CASE("a picture has shapes, saved bytes, lines, clusters and the NaN's path") {
  const DetectAnomalyGuard anomalies;
  const Ref<ModuleLabel> block = module_in(module_in(ModuleLabel::make(), "net"), "block");
  const Tensor x = leaf({1, -1, 1, 1});
  Tensor logs;
  {
    const ModuleScope scope(block.get());
    logs = (x * 2).log();
  }
  AT(summed, const Tensor loss = (logs.view({2, 2}) + 1).sum());
  const std::string dot = graph_to_dot(loss, {.names = {{"input", x}}});
  INFO(dot);
  CHECK(mentions(dot, {"label=\"net\"", "label=\"block\"", "input\\nfloat64 [4]", "saves 32 B", summed}));
  CHECK(count_of(dot, "NaN made here") == 1);
  CHECK(count_of(dot, "penwidth=2") == 3);
  CHECK(count_of(dot, "->") == 5);
}

TEST_CASE("a picture of ten thousand nodes folds by modules, or else by lines") {
  const Ref<ModuleLabel> root = ModuleLabel::make();
  Tensor nested = leaf({1}), flat = leaf({1});
  int64_t width = 0;
  for (int stage = 0; stage < 10; ++stage) {
    const Ref<ModuleLabel> outer = module_in(root, "stage" + std::to_string(stage));
    for (int layer = 0; layer < 500; ++layer) {
      // Each layer has a shape of its own, so that nothing repeats.
      flat = (flat.expand({++width}) * 2).mean();
      const Ref<ModuleLabel> inner = module_in(outer, std::to_string(layer));
      const ModuleScope scope(inner.get());
      nested = nested.expand({width}).mean();
    }
  }
  const std::string by_module = graph_to_dot(nested), by_line = graph_to_dot(flat);
  CHECK((count_of(by_module, "fillcolor") == 10 && mentions(by_module, {"stage9\\n1000 nodes"})));
  CHECK((count_of(by_line, "fillcolor") == 4 && mentions(by_line, {"mean\\n5000 nodes"})));
  CHECK(count_of(graph_to_dot(nested, {.max_nodes = 1}), "fillcolor") == 1);
}

TEST_CASE("layers that repeat are drawn once, with their count and without their weights' bytes") {
  const Ref<ModuleLabel> layers = module_in(ModuleLabel::make(), "layers");
  PictureOptions options;
  Tensor x = sample({1, 4}).requires_grad_().sin();
  for (int layer = 0; layer < 30; ++layer) {
    const Ref<ModuleLabel> label = module_in(layers, std::to_string(layer));
    const ModuleScope scope(label.get());
    options.names.emplace_back(label->path() + ".weight", sample({4, 4}).requires_grad_());
    x = x.mm(options.names.back().second).tanh();
  }
  const std::string dot = graph_to_dot(x, options);
  INFO(dot);
  CHECK(count_of(dot, "fillcolor") == 5);
  CHECK(mentions(dot, {"\"30 times\"", "\"0–29\"", "layers.0–29.weight", "saves 960 B in all"}));
  CHECK(count_of(dot, "constraint=false") == 1);
}

TEST_CASE("a picture is coloured by the gradients: the leaves' always, and every node's in anomaly mode") {
  const auto draw = [] {
    const Tensor small = leaf({1}), large = leaf({1}), loss = (small.sin() * 1e-12 + large * 1e8).sum();
    loss.backward();
    return graph_to_dot(loss);
  };
  CHECK(count_of(draw(), "\\ngradient ") == 2);
  const DetectAnomalyGuard anomalies;
  const std::string dot = draw();
  INFO(dot);
  CHECK(count_of(dot, "\\ngradient ") == 7);
  CHECK(mentions(dot, {"gradient 1e-12", "gradient 1e+08"}));
  CHECK((count_of(dot, "\"#5b9bd5:") == 2 && count_of(dot, "\"#f59e1b:") == 1));
}

TEST_CASE("names stay text in DOT and SVG, and bad requests are refused") {
  const Tensor x = leaf({1}), y = x * 2;
  const PictureOptions options{.names = {{"a\"]; <b>&lt;\\N\nc\xff", x}}};
  CHECK(mentions(graph_to_dot(y, options), {R"(label="a\"]; <b>&amp;lt;\\N\nc�\n)"}));
  const TemporaryFile svg(".svg");
  if (std::system("command -v dot > /dev/null") == 0) {
    save_graph(y, svg.path, options);
    CHECK(mentions(contents_of(svg.path), {">a&quot;]; &lt;b&gt;&amp;lt;\\N<", ">c�<"}));
    const TemporaryFile png(".png");
    save_graph(y, png.path);
    CHECK(contents_of(png.path).starts_with("\x89PNG"));
  } else {
    CHECK_REFUSED(save_graph(y, svg.path), FileError, "Install graphviz");
  }
  CHECK_REFUSED(save_graph(y, "graph.gif"), ValueError, ".dot, .svg or .png");
  CHECK_REFUSED(save_graph(y, svg.path + "/graph.dot"), FileError, "cannot write");
  CHECK_REFUSED(graph_to_dot(y.detach()), AutogradError, "no output has a history");
}

TEST_CASE("the profiler counts calls, time and bytes by op and by line") {
  const Tensor x = sample({10, 10}).requires_grad_();
  ProfilerGuard profiler;
  const auto [line, step] = std::pair(std::string(HERE), [&] { return x.mm(x).tanh(); });
  for (int i = 0; i < 3; ++i) step().sum().backward();
  profiler.stop();
  step();

  const std::vector<ProfileRow> ops = profiler.by_op(), lines = profiler.by_line();
  const ProfileRow& tanh = row_named(ops, "tanh");
  CHECK((tanh.calls == 3 && tanh.forward_seconds > 0 && tanh.backward_seconds > 0 && tanh.bytes >= 3 * 2 * 800));
  CHECK(row_named(lines, line).calls == 6);
  CHECK(mentions(profiler.table(), {"backward ms", "\nmm ", "AccumulateGrad", line}));
  CHECK(count_of(profiler.chrome_trace(), R"("name": "TanhBackward0", "cat": "backward")") == 3);
  CHECK_REFUSED(profiler.save_chrome_trace("/dev/null/trace.json"), FileError, "cannot write");
}

TEST_CASE("the trace has a track for each worker and each stream") {
  const Tensor x = leaf({1, 2});
  ProfilerGuard profiler;
  (x.to(Device("sim:0")).exp().cpu() + x.to(Device("sim:1")).exp().cpu()).sum().backward();
  const std::string trace = profiler.chrome_trace();
  CHECK(mentions(trace, {"sim:0 stream 0", "sim:1 stream 0", R"("name": "exp", "cat": "stream")"}));
  CHECK(count_of(trace, "thread_name") == 5);
  CHECK(row_named(profiler.by_op(), "exp").stream_seconds > 0);
}

TEST_CASE("live memory is listed by line, also when it runs out") {
  AT(large_at, const Tensor large = zeros({1 << 20}));
  track_small_buffers(true);
  AT(small_at, const Tensor small = ones({256}));
  track_small_buffers(false);
  CHECK(mentions(memory_report(), {"4.0 MiB  in 1 buffer from zeros (" + large_at, "from ones (" + small_at}));
  CHECK_REFUSED(empty({int64_t{1} << 48}), OutOfMemoryError, "largest holders", large_at);
}
