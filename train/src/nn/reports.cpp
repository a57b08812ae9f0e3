#include "pullback/train/nn/reports.h"

#include <algorithm>
#include <map>
#include <ostream>

#include "pullback/engine/internal/op.h"

namespace pullback {
namespace {

/// Columns of text. `alignment` has an `l` or an `r` for each.
void print_table(std::ostream& stream, std::string_view alignment, const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows)
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      line += message(alignment[i] == 'l' ? "{:<{}}  " : "{:>{}}  ", row[i], widths[i]);
    stream << line.erase(line.find_last_not_of(' ') + 1) << '\n';
  }
}

/// Such as 1,234,567.
std::string with_commas(int64_t count) {
  std::string digits = std::to_string(count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string in_units(int64_t bytes) {
  double amount = static_cast<double>(bytes);
  if (amount < 1024) return message("{} bytes", bytes);
  for (const char* unit : {"KiB", "MiB"})
    if ((amount /= 1024) < 1024) return message("{:.1f} {}", amount, unit);
  return message("{:.1f} GiB", amount / 1024);
}

void measure(const Tensor& gradient, GradientReport::Row& row) {
  if (gradient.numel() == 0) return;
  row.nans = gradient.isnan().sum().item<int64_t>();
  row.infinities = gradient.isinf().sum().item<int64_t>();
  row.zero_share = gradient.eq(0).sum().item<double>() / static_cast<double>(gradient.numel());
  row.norm = gradient.to(kDouble).nan_to_num(0, 0, 0).norm().item<double>();
}

std::string short_type(const nn::Module& module) {
  std::string_view name = module.name();
  if (const size_t scope = name.rfind("::", name.find('<')); scope != std::string_view::npos)
    name.remove_prefix(scope + 2);
  if (name.size() > 4 && name.ends_with("Impl")) name.remove_suffix(4);
  return std::string(name);
}

/// While it lives, the modules are in evaluation mode, and their first outputs are noted.
class Rehearsal {
 public:
  // It delegates so that the destructor runs if it throws: the hooks point at this object.
  explicit Rehearsal(nn::Module& network) : Rehearsal() {
    const std::vector<std::shared_ptr<nn::Module>> modules = network.modules();
    watched_.reserve(modules.size());
    for (const std::shared_ptr<nn::Module>& module : modules) {
      const unsigned hook =
          module->register_forward_hook([this](nn::Module& called, const std::vector<Tensor>&,
                                               std::vector<Tensor>& outputs) { note(called, outputs); });
      watched_.push_back({module, hook, module->is_training()});
    }
    network.eval();
  }
  Rehearsal(const Rehearsal&) = delete;
  ~Rehearsal() {
    // Parents come first, so each module ends with its own mode.
    for (const Watched& entry : watched_) {
      entry.module->remove_hook(entry.hook);
      entry.module->train(entry.was_training);
    }
  }

  std::string outputs_of(const nn::Module& module) { return outputs_[&module]; }

 private:
  struct Watched {
    std::shared_ptr<nn::Module> module;
    unsigned hook;
    bool was_training;
  };

  Rehearsal() = default;

  void note(const nn::Module& module, TensorList outputs) {
    std::string shapes;
    for (const Tensor& output : outputs)
      if (output.defined()) shapes += (shapes.empty() ? "" : ", ") + describe(output.sizes());
    outputs_.emplace(&module, shapes);
  }

  std::vector<Watched> watched_;
  std::map<const nn::Module*, std::string> outputs_;
};

}  // namespace

GradientReport gradient_report(const nn::Module& module, const Tensor& loss) {
  PULLBACK_ENTRY();
  GradientReport report;
  for (const auto& item : module.named_parameters()) {
    GradientReport::Row& row = report.rows.emplace_back();
    row.name = item.key();
    row.sizes = item->sizes().vec();
    row.missing = !(item->is_leaf() || item->retains_grad()) || !item->grad().defined();
    if (!row.missing) measure(item->grad().to_dense().detach(), row);
    if (row.missing || row.zero_share == 1) row.why = loss.defined() ? explain_grad(loss, *item) : explain_grad(*item);
  }
  return report;
}

std::ostream& operator<<(std::ostream& stream, const GradientReport& report) {
  std::vector<std::vector<std::string>> table{{"parameter", "shape", "norm", "zeros", "NaN", "inf", ""}};
  std::vector<std::string> reasons;
  for (const GradientReport::Row& row : report.rows) {
    if (row.missing)
      table.push_back({row.name, describe(row.sizes), "-", "-", "-", "-"});
    else
      table.push_back({row.name, describe(row.sizes), message("{:.3e}", row.norm),
                       message("{:.1f}%", 100 * row.zero_share), with_commas(row.nans), with_commas(row.infinities)});
    if (!row.missing && row.why.text.empty()) continue;
    const size_t note = std::find(reasons.begin(), reasons.end(), row.why.text) - reasons.begin();
    if (note == reasons.size()) reasons.push_back(row.why.text);
    table.back().push_back(message("{} ({})", row.missing ? "missing" : "zero", note + 1));
  }
  print_table(stream, "llrrrrl", table);
  for (size_t i = 0; i < reasons.size(); ++i) stream << '(' << i + 1 << ") " << reasons[i] << '\n';
  return stream;
}

namespace nn {

Summary summary(const Module& module) {
  Summary result;
  module.apply([&](const std::string& path, const Module& part) {
    int64_t count = 0;
    for (const Tensor& parameter : part.parameters()) count += parameter.numel();
    result.rows.push_back({path, short_type(part), count, {}});
  });
  result.parameters = result.rows[0].parameters;
  for (const Tensor& parameter : module.parameters()) {
    result.trainable += parameter.requires_grad() ? parameter.numel() : 0;
    result.bytes += static_cast<int64_t>(parameter.nbytes());
  }
  for (const Tensor& buffer : module.buffers()) result.bytes += static_cast<int64_t>(buffer.nbytes());
  return result;
}

Summary summary(Module& module, FunctionRef<void()> run) {
  Rehearsal rehearsal(module);
  const NoGradGuard no_grad;
  run();
  Summary result = summary(module);
  const std::vector<std::shared_ptr<Module>> parts = module.modules();
  for (size_t i = 0; i < parts.size(); ++i) result.rows[i].outputs = rehearsal.outputs_of(*parts[i]);
  return result;
}

std::ostream& operator<<(std::ostream& stream, const Summary& summary) {
  const bool ran =
      std::any_of(summary.rows.begin(), summary.rows.end(), [](const auto& row) { return !row.outputs.empty(); });
  std::vector<std::vector<std::string>> table{{"module", "type", "parameters", ran ? "output" : ""}};
  for (const Summary::Row& row : summary.rows)
    table.push_back({row.path.empty() ? "(all)" : row.path, row.type, with_commas(row.parameters), row.outputs});
  print_table(stream, "llrl", table);
  return stream << with_commas(summary.parameters) << " parameters, " << with_commas(summary.trainable)
                << " trainable, " << in_units(summary.bytes) << '\n';
}

}  // namespace nn
}  // namespace pullback
