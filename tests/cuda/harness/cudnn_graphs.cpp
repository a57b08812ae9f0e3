// The stand-in for cuDNN's graph interface, which takes the place of cudnn_frontend.cpp. calls_test.cpp shows the same
// graphs to that file and the real library.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <mutex>
#include <numeric>
#include <string_view>

#include "cudnn_tensors.h"

namespace harness {
namespace {

using namespace pullback;
using Values = std::vector<double>;
using Tensors = std::vector<Described>;

std::mutex& graphs_mutex = *new std::mutex;
auto& asked = *new std::vector<Graph>;

/// The number of operands that are read, and of all.
std::pair<size_t, size_t> arity_of(Graph::Operation operation) {
  if (operation == Graph::kBatchNorm || operation == Graph::kAttention)
    return {3, operation == Graph::kAttention ? 5 : 6};
  if (operation == Graph::kBatchNormBackward) return {5, 8};
  return operation == Graph::kAttentionBackward ? std::pair(6, 9) : std::pair(2, 3);
}

bool are_alike(const Described& a, const Described& b) { return a.sizes == b.sizes && a.dtype == b.dtype; }

bool is_batch_norm(const Graph& graph, const Tensors& tensors) {
  const Described& x = tensors[0];
  HARNESS_REQUIRE(has_ampere() && x.dims == 4 && x.sizes[1] % 8 == 0 && graph.constant >= 0, false);
  const std::string_view kinds = graph.operation == Graph::kBatchNorm ? "iccicc" : "iicccicc";
  for (size_t place = 0; place < tensors.size(); ++place) {
    const Described& tensor = tensors[place];
    const bool is_per_channel = tensor.dtype == kFloat && tensor.sizes[1] == x.sizes[1] && tensor.numel() == x.sizes[1];
    HARNESS_REQUIRE(tensor.is_packed(true) && (kinds[place] == 'i' ? are_alike(tensor, x) : is_per_channel), false);
  }
  return true;
}

bool is_attention(const Graph& graph, const Tensors& tensors) {
  const bool backward = graph.operation == Graph::kAttentionBackward;
  const Described &q = tensors[0], &k = tensors[1], &v = tensors[2], &o = tensors[3],
                  &stats = tensors[backward ? 5 : 4];
  const auto [samples, heads, length, depth, unused] = q.sizes;
  HARNESS_REQUIRE(has_ampere() && isReducedFloatingType(q.dtype) && (length > 1 || k.sizes[2] > 1), false);
  HARNESS_REQUIRE(k.sizes[0] == samples && heads % k.sizes[1] == 0 && k.sizes[3] == depth, false);
  HARNESS_REQUIRE(std::equal(k.sizes.begin(), k.sizes.begin() + 3, v.sizes.begin()), false);
  HARNESS_REQUIRE((o.sizes == std::array{samples, heads, length, v.sizes[3], 1}), false);
  HARNESS_REQUIRE((stats.sizes == std::array{samples, heads, length, 1, 1}), false);
  HARNESS_REQUIRE(stats.dtype == kFloat && stats.is_packed(false), false);
  for (const Described& tensor : tensors) {
    if (&tensor == &stats) continue;
    HARNESS_REQUIRE(tensor.dims == 4 && tensor.dtype == q.dtype && tensor.strides[3] == 1, false);
    HARNESS_REQUIRE(tensor.sizes[3] % 8 == 0 && tensor.sizes[3] <= 128, false);
    for (int dim = 0; dim < 3; ++dim) HARNESS_REQUIRE(tensor.strides[dim] > 0 && tensor.strides[dim] % 8 == 0, false);
  }
  HARNESS_REQUIRE(!backward || (are_alike(tensors[4], o) && are_alike(tensors[6], q)), false);
  HARNESS_REQUIRE(!backward || (are_alike(tensors[7], k) && are_alike(tensors[8], v)), false);
  return true;
}

// Each of these finds the operands' elements in row-major order, and zeros for the results.

void batch_norm(const Graph& graph, const Described& images, std::vector<Values>& values) {
  const double population = static_cast<double>(images.sizes[0] * images.places());
  const auto each = [&](const std::function<void(int64_t element, int64_t channel)>& visit) {
    for (int64_t i = 0; i < images.numel(); ++i) visit(i, i / images.places() % images.sizes[1]);
  };
  if (graph.operation == Graph::kBatchNorm) {
    Values &x = values[0], &weight = values[1], &bias = values[2], &y = values[3], &mean = values[4],
           &inverse = values[5];
    each([&](int64_t i, int64_t c) { mean[c] += x[i] / population; });
    each([&](int64_t i, int64_t c) { inverse[c] += (x[i] - mean[c]) * (x[i] - mean[c]) / population; });
    for (double& value : inverse) value = 1 / std::sqrt(value + graph.constant);
    return each([&](int64_t i, int64_t c) { y[i] = (x[i] - mean[c]) * inverse[c] * weight[c] + bias[c]; });
  }
  Values &dy = values[0], &x = values[1], &weight = values[2], &mean = values[3], &inverse = values[4];
  Values &dx = values[5], &weight_grad = values[6], &bias_grad = values[7];
  each([&](int64_t i, int64_t c) {
    x[i] = (x[i] - mean[c]) * inverse[c];
    weight_grad[c] += dy[i] * x[i], bias_grad[c] += dy[i];
  });
  each([&](int64_t i, int64_t c) {
    dx[i] = weight[c] * inverse[c] * (dy[i] - (bias_grad[c] + x[i] * weight_grad[c]) / population);
  });
}

void attention(const Graph& graph, const Tensors& tensors, std::vector<Values>& values) {
  const bool backward = graph.operation == Graph::kAttentionBackward;
  const int64_t length = tensors[0].sizes[2], depth = tensors[0].sizes[3], keys = tensors[1].sizes[2];
  const int64_t width = tensors[2].sizes[3], group = tensors[0].sizes[1] / tensors[1].sizes[1];
  const auto row = [&](int place, int64_t number) { return &values[place][number * tensors[place].sizes[3]]; };
  const auto dot = [](const double* a, const double* b, int64_t count) {
    return std::inner_product(a, a + count, b, 0.0);
  };
  const auto add = [](double* to, double factor, const double* from, int64_t count) {
    for (int64_t i = 0; i < count; ++i) to[i] += factor * from[i];
  };
  for (int64_t q = 0; q < tensors[0].numel() / depth; ++q) {
    const int64_t first = q / length / group * keys;
    Values scores(graph.causal ? std::min(q % length + 1, keys) : keys);
    for (size_t k = 0; k < scores.size(); ++k) scores[k] = graph.constant * dot(row(0, q), row(1, first + k), depth);
    double& log_sum_exp = values[backward ? 5 : 4][q];
    if (!backward) {
      const double peak = *std::max_element(scores.begin(), scores.end());
      for (const double score : scores) log_sum_exp += std::exp(score - peak);
      log_sum_exp = peak + std::log(log_sum_exp);
    }
    for (int64_t k = first; k < first + std::ssize(scores); ++k) {
      const double weight = std::exp(scores[k - first] - log_sum_exp);
      if (!backward) {
        add(row(3, q), weight, row(2, k), width);
        continue;
      }
      const double slope =
          graph.constant * weight * (dot(row(4, q), row(2, k), width) - dot(row(4, q), row(3, q), width));
      add(row(6, q), slope, row(1, k), depth), add(row(7, k), slope, row(0, q), depth);
      add(row(8, k), weight, row(4, q), width);
    }
  }
}

/// Of three engines, the first cannot be built and the second needs a workspace.
class PlainEngines : public kernels::gpu::Engines {
 public:
  explicit PlainEngines(const Graph& graph) : graph_(graph), tensors_(graph.operands.begin(), graph.operands.end()) {
    refusal = "the stand-in refuses";
    valid_ = !mishaps.no_engines && is_valid();
  }

  int count() const override { return valid_ ? 3 : 0; }

  std::optional<size_t> build(int engine, cudnnHandle_t) override {
    return engine == 0 ? std::nullopt : std::optional<size_t>(engine == 1 ? kWorkspace : 0);
  }

  bool execute(int engine, cudnnHandle_t handle, std::span<void* const> given, void* workspace) override {
    HARNESS_REQUIRE(is_usable(handle) && engine > 0 && given.size() == tensors_.size(), false);
    HARNESS_REQUIRE(engine == 2 || (on_device(workspace, kWorkspace) && is_aligned(workspace, 16)), false);
    for (size_t place = 0; place < given.size(); ++place)
      HARNESS_REQUIRE(tensors_[place].holds(given[place]) && is_aligned(given[place], 16), false);
    if (mishaps.executions > 0) return --mishaps.executions, false;

    count_call(graph_.is_convolution() ? "graph convolution" : is_norm() ? "graph batch norm" : "graph attention");
    count_call(graph_.repeatable ? "repeatable graph" : "unrepeatable graph");
    count_call(dtype_name(tensors_[0].dtype));
    enqueue(handle->stream, [graph = graph_, tensors = tensors_, data = std::vector(given.begin(), given.end()),
                             workspace, tf32 = graph_.tf32 && has_ampere(), is_norm = is_norm()] {
      if (workspace) std::memset(workspace, 0xff, kWorkspace);
      if (graph.is_convolution()) return convolve(graph, data, tf32);
      const auto [sources, all] = arity_of(graph.operation);
      std::vector<Values> values;
      for (size_t place = 0; place < all; ++place)
        values.push_back(place < sources ? tensors[place].read(data[place]) : Values(tensors[place].numel()));
      is_norm ? batch_norm(graph, tensors[0], values) : attention(graph, tensors, values);
      for (size_t place = sources; place < all; ++place) tensors[place].write(data[place], values[place], {});
    });
    return true;
  }

 private:
  static constexpr size_t kWorkspace = 300;

  bool is_norm() const {
    return graph_.operation == Graph::kBatchNorm || graph_.operation == Graph::kBatchNormBackward;
  }
  bool is_valid() const {
    HARNESS_REQUIRE(tensors_.size() == arity_of(graph_.operation).second, false);
    return graph_.is_convolution() ? is_convolution(graph_)
                                   : (is_norm() ? is_batch_norm : is_attention)(graph_, tensors_);
  }

  Graph graph_;
  Tensors tensors_;
  bool valid_;
};

}  // namespace

std::vector<Graph> graphs() {
  const std::lock_guard lock(graphs_mutex);
  return asked;
}

}  // namespace harness

std::unique_ptr<pullback::kernels::gpu::Engines> pullback::kernels::gpu::graph_engines(const Graph& graph,
                                                                                       cudnnHandle_t) {
  harness::count_call("heuristics");
  const std::lock_guard lock(harness::graphs_mutex);
  harness::asked.push_back(graph);
  return std::make_unique<harness::PlainEngines>(graph);
}
