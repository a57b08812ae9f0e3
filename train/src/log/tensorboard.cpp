#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cmath>

#include "log/log_file.h"
#include "pullback/core/internal/escape.h"
#include "pullback/core/internal/log.h"
#include "pullback/engine/internal/op.h"
#include "pullback/engine/internal/tracer.h"
#include "pullback/train/log/writers.h"

namespace pullback::logging {
namespace {

constexpr int64_t kMaxBins = 1 << 16;

template <class T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// A protocol buffer message. The field numbers below are those of TensorBoard's event.proto and summary.proto.
class Proto {
 public:
  Proto& integer(int field, int64_t value) { return varint(field << 3).varint(value); }
  Proto& real(int field, double value) { return varint(field << 3 | 1).append(bytes_of(value)); }
  Proto& real(int field, float value) { return varint(field << 3 | 5).append(bytes_of(value)); }
  Proto& text(int field, std::string_view value) { return varint(field << 3 | 2).varint(value.size()).append(value); }
  Proto& nested(int field, const Proto& value) { return text(field, value.bytes_); }
  Proto& reals(int field, const std::vector<double>& values) {
    return text(field, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)});
  }
  const std::string& bytes() const { return bytes_; }

 private:
  Proto& append(std::string_view bytes) { return bytes_ += bytes, *this; }
  Proto& varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    return bytes_ += static_cast<char>(value), *this;
  }

  std::string bytes_;
};

// CRC-32C, rotated and offset as TensorFlow's records want it.
uint32_t masked_crc(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  return std::rotr(~crc, 15) + 0xa282ead8;
}

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void write_event(detail::LogFile& file, const Proto& event) {
  const std::string length = bytes_of(uint64_t{event.bytes().size()});
  file.append(length + bytes_of(masked_crc(length)) + event.bytes() + bytes_of(masked_crc(event.bytes())));
}

void write_summary(detail::LogFile& file, const std::string& tag, int64_t step, Proto value) {
  // TensorBoard drops a whole run at an event that it cannot parse.
  PULLBACK_CHECK(is_utf8(tag), ValueError, "the tag {} is not UTF-8.", serialize::detail::in_quotes(tag));
  write_event(file, Proto().real(1, wall_time()).integer(2, step).nested(5, Proto().nested(1, value.text(1, tag))));
}

Proto histogram_of(const std::vector<double>& values, int64_t bins) {
  const auto [least, greatest] = std::minmax_element(values.begin(), values.end());
  if (*least == *greatest) bins = 1;
  // Halves, so that the width of the widest range is finite.
  const double half_range = *greatest / 2 - *least / 2;
  std::vector<double> upper_limits, counts(bins);
  for (int64_t i = 1; i <= bins; ++i)
    upper_limits.push_back(std::lerp(*least, *greatest, static_cast<double>(i) / bins));
  double sum = 0, sum_of_squares = 0;
  for (const double value : values) {
    const double share = half_range > 0 ? (value / 2 - *least / 2) / half_range : 0;
    ++counts[std::min(static_cast<int64_t>(share * bins), bins - 1)];
    sum += value;
    sum_of_squares += value * value;
  }
  Proto histogram;
  histogram.real(1, *least).real(2, *greatest).real(3, static_cast<double>(values.size()));
  return histogram.real(4, sum).real(5, sum_of_squares).reals(6, upper_limits).reals(7, counts);
}

// A failure shows when the file is opened.
void make_folders(const std::string& path) {
  for (size_t slash = 0; slash != std::string::npos;)
    ::mkdir(path.substr(0, slash = path.find('/', slash + 1)).c_str(), 0777);
}

}  // namespace

SummaryWriter::SummaryWriter(const std::string& folder) {
  PULLBACK_OP("SummaryWriter");
  PULLBACK_CHECK(!folder.empty(), ValueError, "the folder's name is empty. For the current one, pass \".\".");
  make_folders(folder);
  // TensorBoard reads a run's files in the order of their names.
  static std::atomic<unsigned> next_number;
  const double now = wall_time();
  file_ = std::make_shared<detail::LogFile>(
      message("{}/events.out.tfevents.{:.6f}.{}.{}", folder, now, ::getpid(), next_number++), O_EXCL);
  write_event(*file_, Proto().real(1, now).text(3, "brain.Event:2"));
}

const std::string& SummaryWriter::path() const { return file_->path(); }

void SummaryWriter::add_scalar(const std::string& tag, double value, int64_t step) {
  PULLBACK_OP("add_scalar");
  write_summary(*file_, tag, step, Proto().real(2, static_cast<float>(value)));
}

void SummaryWriter::add_scalar(const std::string& tag, const Tensor& value, int64_t step) {
  PULLBACK_OP("add_scalar", value);
  add_scalar(tag, value.item<double>(), step);
}

void SummaryWriter::add_histogram(const std::string& tag, const Tensor& values, int64_t step, int64_t bins) {
  PULLBACK_OP("add_histogram", values);
  PULLBACK_CHECK(bins > 0 && bins <= kMaxBins, ValueError, "bins must be from 1 to {}, not {}.", kMaxBins, bins);
  const Tensor all = values.detach().to(kCPU, kDouble).contiguous();
  note_host_access(all, "logs a tensor");
  std::vector<double> finite(raw(all).as<double>(), raw(all).as<double>() + all.numel());
  if (const size_t dropped = std::erase_if(finite, [](double value) { return !std::isfinite(value); }))
    warn_once("{} of the {} values of \"{}\" are not finite, and are left out.", dropped, all.numel(), tag);
  if (!finite.empty()) write_summary(*file_, tag, step, Proto().nested(5, histogram_of(finite, bins)));
}

}  // namespace pullback::logging
