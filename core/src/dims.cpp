#include "pullback/core/dims.h"

#include <algorithm>

#include "pullback/core/internal/check.h"

namespace pullback {

void Dims::grow(size_t count, IntArrayRef appended) {
  const size_t capacity = std::max<size_t>(count, size_t{2} * capacity_);
  auto* larger = new int64_t[capacity];
  std::copy(appended.begin(), appended.end(), std::copy_n(data_, size_, larger));
  if (data_ != inline_) delete[] data_;
  data_ = larger;
  size_ += static_cast<uint32_t>(appended.size());
  capacity_ = static_cast<uint32_t>(capacity);
}

void Dims::insert_at(size_t index, int64_t value) {
  push_back(value);
  std::rotate(begin() + index, end() - 1, end());
}

void Dims::erase_at(size_t index) {
  std::copy(begin() + index + 1, end(), begin() + index);
  pop_back();
}

std::string describe(IntArrayRef list) {
  std::string text = "[";
  for (size_t i = 0; i < list.size(); ++i) {
    if (i == kMaxDims) return text + message(", and {} more]", list.size() - i);
    text += message(i ? ", {}" : "{}", list[i]);
  }
  return text + "]";
}

std::string describe(const Dims& list) { return describe(IntArrayRef(list)); }

}  // namespace pullback
