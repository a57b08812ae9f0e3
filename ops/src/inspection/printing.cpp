#include "pullback/ops/printing.h"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <string>

#include "pullback/engine/internal/op.h"
#include "pullback/ops/complex.h"

namespace pullback {
namespace {

// One way of writing numbers, chosen for a whole matrix so that its columns line up.
struct NumberFormat {
  explicit NumberFormat(ArrayRef<double> values) {
    double smallest = INFINITY, largest = 0;
    bool whole = true;
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      whole = whole && value == std::ceil(value);
      smallest = std::min(smallest, std::abs(value)), largest = std::max(largest, std::abs(value));
    }
    const int least = digits_before_point(smallest), most = digits_before_point(largest);
    if (whole && most <= 9) {
      pattern = "{:>{}.0f}", width = most + 1;
    } else if (whole || most - least > 4) {
      pattern = "{:>{}.4e}", width = 11 + (!whole && std::max(std::abs(least), std::abs(most)) > 99);
    } else if (most > 5 || most < 0) {
      scale = std::pow(10.0, most - 1);
    } else {
      width = std::max(most, 1) + 6;
    }
  }

  static int digits_before_point(double magnitude) {
    return magnitude == 0 || std::isinf(magnitude) ? 1 : static_cast<int>(std::floor(std::log10(magnitude))) + 1;
  }
  std::string factor_line() const { return scale == 1 ? "" : message("{} *\n", scale); }
  std::string operator()(double value) const { return message(pattern, value / scale, width); }

  const char* pattern = "{:>{}.4f}";
  int width = 7;
  double scale = 1;
};

// A matrix that is too wide for a line comes in blocks of columns. The first line of a block is not indented.
void print_matrix(std::ostream& stream, ArrayRef<double> values, int64_t columns, int64_t line_width, int64_t indent) {
  const NumberFormat format(values);
  const int64_t per_line = std::max<int64_t>((std::max(line_width, indent) - indent) / (format.width + 1), 1);
  for (int64_t first = 0; first < columns; first += per_line) {
    const int64_t last = std::min(first + per_line, columns);
    if (per_line < columns) stream << message("{}Columns {} to {}\n", first ? "\n" : "", first + 1, last);
    stream << format.factor_line();
    for (size_t row = 0; row < values.size(); row += columns) {
      std::string line(row > 0 || format.scale != 1 || per_line < columns ? indent : 0, ' ');
      for (int64_t column = first; column < last; ++column)
        line += format(values[row + column]) + (column + 1 < last ? ' ' : '\n');
      stream << line;
    }
  }
}

void print_matrices(std::ostream& stream, ArrayRef<double> values, IntArrayRef sizes, int64_t line_width) {
  const size_t batch_dims = sizes.size() - 2, area = sizes[batch_dims] * sizes.back();
  for (size_t matrix = 0; matrix * area < values.size(); ++matrix) {
    std::string position;
    for (size_t dim = batch_dims, rest = matrix; dim-- > 0; rest /= sizes[dim])
      position.insert(0, message("{},", rest % sizes[dim] + 1));
    stream << message("{}({}.,.) = \n", matrix ? "\n" : "", position);
    print_matrix(stream, values.slice(matrix * area, area), sizes.back(), line_width, 1);
  }
}

void print_values(std::ostream& stream, const Tensor& tensor, int64_t line_width) {
  if (tensor.is_complex()) {
    print_values(stream << "Real parts:\n", real(tensor.detach()), line_width);
    return print_values(stream << "Imaginary parts:\n", imag(tensor.detach()), line_width);
  }
  const Tensor host = tensor.detach().cpu().to(kDouble).contiguous();
  const ArrayRef<double> values(host.data_ptr<double>(), static_cast<size_t>(host.numel()));
  if (host.dim() == 0)
    stream << message("{}\n", values[0]);
  else if (host.dim() <= 2)
    print_matrix(stream, values, host.dim() == 1 ? 1 : host.size(1), line_width, 0);
  else
    print_matrices(stream, values, host.sizes(), line_width);
}

}  // namespace

std::ostream& print(std::ostream& stream, const Tensor& tensor, int64_t line_width) {
  if (!tensor.defined()) return stream << "[ Tensor (undefined) ]";
  PULLBACK_OP("print", tensor);
  if (tensor.numel() > 0) print_values(stream, tensor, line_width);
  std::string sizes;
  for (const int64_t size : tensor.sizes()) sizes += message(sizes.empty() ? "{}" : ",{}", size);
  return stream << message("[ {}{{{}}} ]", tensor.toString(), sizes);
}

void print(const Tensor& tensor, int64_t line_width) {
  PULLBACK_ENTRY();
  print(std::cout, tensor, line_width);
}

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) { PULLBACK_FORWARD(print(stream, tensor)); }

}  // namespace pullback
