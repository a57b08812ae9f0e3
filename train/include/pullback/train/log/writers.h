#pragma once

/// \file
/// Writers of a run's figures, for TensorBoard and as CSV.

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#include "pullback/engine/tensor.h"

#pragma GCC visibility push(default)
namespace pullback::logging {
namespace detail {
class LogFile;
struct CsvLayout;
}  // namespace detail

/// Writes a new TensorBoard event file in a folder, which it makes if need be. Each record reaches the file at once.
/// Threads may share a writer.
class SummaryWriter {
 public:
  explicit SummaryWriter(const std::string& folder);

  void add_scalar(const std::string& tag, double value, int64_t step);
  /// `value` has one element.
  void add_scalar(const std::string& tag, const Tensor& value, int64_t step);
  /// Counts the finite elements in `bins` equal ranges. NaNs and infinities are left out, with a warning.
  void add_histogram(const std::string& tag, const Tensor& values, int64_t step, int64_t bins = 64);
  const std::string& path() const;

 private:
  std::shared_ptr<detail::LogFile> file_;
};

/// Writes a table as CSV. Each row reaches the file at once. Threads may share a writer.
class CsvWriter {
 public:
  /// A number, in the fewest digits that give it back; a tensor of one element; or text. Text that a spreadsheet would
  /// run as a formula gets an apostrophe in front.
  class Cell {
   public:
    template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
    Cell(Number number) : Cell(Scalar(number), std::is_same_v<Number, float>) {}
    Cell(const Tensor& value);
    Cell(const std::string& text);
    Cell(const char* text) : Cell(std::string(text)) {}

   private:
    friend class CsvWriter;
    Cell(const Scalar& number, bool is_single);

    std::string text_;
    bool is_number_ = false;
  };

  /// With `append`, an existing file's rows are kept and its layout is followed. It must have these columns, in any
  /// order; any others stay empty.
  CsvWriter(const std::string& path, ArrayRef<std::string> columns, bool append = false);
  /// One cell for each column.
  void add_row(ArrayRef<Cell> cells);

 private:
  std::string line_of(ArrayRef<Cell> cells) const;

  std::shared_ptr<detail::LogFile> file_;
  std::shared_ptr<const detail::CsvLayout> layout_;
};

}  // namespace pullback::logging
#pragma GCC visibility pop
