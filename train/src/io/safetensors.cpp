#include <algorithm>
#include <charconv>
#include <cstring>
#include <nlohmann/json.hpp>

#include "io/formats.h"
#include "pullback/core/internal/escape.h"

namespace pullback::serialize::detail {
namespace {

using Json = nlohmann::json;

// Our header starts with the checksum, so that its digits are at a known place. They count as zeros in the sum.
constexpr std::string_view kHeaderStart = R"({"__metadata__":{"pullback.crc32":")", kBlankSum = "00000000";
constexpr size_t kLengthBytes = 8, kSumOffset = kLengthBytes + kHeaderStart.size();
constexpr char kMetadata[] = "__metadata__", kVersionKey[] = "pullback.version", kEntriesKey[] = "pullback.entries";
constexpr char kVersion[] = "1";

// By Kind. Text that is not UTF-8 has the kind "bytes", and is written in hexadecimal.
constexpr std::string_view kKinds[] = {"group", "none", "bool", "int", "real", "text", "ints", "reals", "tensor"};

std::string sum_text(uint32_t crc) { return message("{:08x}", crc); }

// Writing

std::string json_text(const std::string& text) {
  PULLBACK_CHECK(is_utf8(text), ValueError, "{} is not UTF-8, as a file's names and notes must be.", in_quotes(text));
  return json_string(text);
}

template <class Items, class Format>
std::string json_list(const Items& items, Format format) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ",") + format(item);
  return "[" + text + "]";
}

std::string json_integer(int64_t integer) { return std::to_string(integer); }
// As a string, since JSON has no infinity and no NaN.
std::string json_real(double real) { return message("\"{}\"", real); }

std::string json_entry(const Entry* entry) {
  const Value& value = entry->value;
  std::string_view kind = kKinds[static_cast<int>(value.kind)];
  std::string content = "0";
  if (value.kind == Kind::Bool || value.kind == Kind::Int) content = json_integer(value.integer);
  if (value.kind == Kind::Real) content = json_real(value.real);
  if (value.kind == Kind::Ints) content = json_list(value.integers, json_integer);
  if (value.kind == Kind::Reals) content = json_list(value.reals, json_real);
  if (value.kind == Kind::Tensor) content = json_integer(value.tensor.requires_grad);
  if (value.kind == Kind::Text && is_utf8(value.text)) {
    content = json_text(value.text);
  } else if (value.kind == Kind::Text) {
    std::string digits;
    for (const unsigned char byte : value.text) digits += message("{:02x}", byte);
    kind = "bytes", content = json_text(digits);
  }
  if (value.grouping != Grouping::Plain && value.grouping != Grouping::Archive)
    content += message(",{}", static_cast<int>(value.grouping));
  return message(R"([{},"{}",{}])", json_text(entry->key), kind, content);
}

// Reading

class Reader {
 public:
  explicit Reader(SourcePtr file) : file_(std::move(file)) {}

  void read(Entries& entries) {
    uint64_t length = 0;
    file_->read(0, &length, kLengthBytes);
    if (length > kMaxHeaderBytes)
      file_->refuse("declares a header of {} bytes, which is over the limit of {}.", length, kMaxHeaderBytes);
    std::string head = file_->read_text(0, kLengthBytes + length);
    data_start_ = head.size();
    const Json header = parse(std::string_view(head).substr(kLengthBytes));
    Entries tensors;
    if (const auto notes = header.find(kMetadata); notes != header.end() && !notes->is_null())
      for (const auto& note : notes->get_ref<const Json::object_t&>())
        entries.metadata[note.first] = note.second.get_ref<const std::string&>();

    const auto first_of_ours = entries.metadata.lower_bound("pullback.");
    const bool is_ours = first_of_ours != entries.metadata.end() && first_of_ours->first.starts_with("pullback.");
    if (const auto version = entries.metadata.find(kVersionKey);
        version != entries.metadata.end() && version->second != kVersion)
      file_->refuse("has the format version {}, and this library reads version {}. Use a newer release.",
                    in_quotes(version->second), kVersion);
    read_tensors(header, is_ours ? tensors : entries);
    if (!is_ours) return;
    verify(std::move(head));
    read_listing(parse(entries.metadata[kEntriesKey]), tensors, entries);
    entries.metadata.erase(kEntriesKey);
  }

 private:
  Json parse(std::string_view text) const {
    check_json_nesting(*file_, text);
    return Json::parse(text.data(), text.data() + text.size());
  }

  int64_t integer(const Json& number) const {
    if (!number.is_number_integer() || (number.is_number_unsigned() && number.get<uint64_t>() > INT64_MAX))
      file_->refuse("is damaged: its header has {} in place of an integer.", in_quotes(number.dump()));
    return number.get<int64_t>();
  }

  std::vector<int64_t> integers(const Json& list) const {
    std::vector<int64_t> numbers;
    for (const Json& number : list.get_ref<const Json::array_t&>()) numbers.push_back(integer(number));
    return numbers;
  }

  template <class Number, class... Base>
  Number from_text(std::string_view text, Base... base) const {
    Number number{};
    if (const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base...);
        error != std::errc() || end != text.data() + text.size())
      file_->refuse("is damaged: its header has {} in place of a number.", in_quotes(text));
    return number;
  }

  // In the order of their data, which must fill the rest of the file.
  void read_tensors(const Json& header, Entries& tensors) const {
    std::vector<std::pair<std::vector<int64_t>, const Json::object_t::value_type*>> by_place;
    for (const auto& item : header.get_ref<const Json::object_t&>())
      if (item.first != kMetadata) by_place.emplace_back(integers(item.second.at("data_offsets")), &item);
    std::stable_sort(by_place.begin(), by_place.end(), [](const auto& a, const auto& b) { return a.first < b.first; });

    int64_t next = 0;
    for (const auto& [place, item] : by_place) {
      if (place.size() != 2 || place[0] != next || place[1] < next)
        file_->refuse("is damaged: the data of {} does not start where the tensor before it ends.",
                      in_quotes(item->first));
      if (data_start_ + place[1] > file_->size())
        file_->refuse("is truncated: it has {} bytes, but {} ends at byte {}.", file_->size(), in_quotes(item->first),
                      data_start_ + place[1]);
      tensors.add_from(*file_, item->first, read_tensor(item->first, item->second, next, place[1] - next));
      next = place[1];
    }
    if (data_start_ + next != file_->size())
      file_->refuse("is damaged, or is several files in a row: {} bytes follow its last tensor.",
                    file_->size() - data_start_ - next);
  }

  Value read_tensor(const std::string& name, const Json& description, int64_t start, int64_t bytes) const {
    const auto& dtype_name = description.at("dtype").get_ref<const std::string&>();
    const ElementType* type = element_type(&ElementType::safetensors, dtype_name);
    if (!type) return {.kind = Kind::Unreadable, .text = "a tensor of the unsupported dtype " + in_quotes(dtype_name)};
    const std::vector<int64_t> sizes = integers(description.at("shape"));
    const int64_t count = declared_count(*file_, name, sizes, *type);
    if (count * static_cast<int64_t>(type->width) != bytes)
      file_->refuse("is damaged: {} is {} {}, but has {} bytes.", in_quotes(name), dtype_name, IntArrayRef(sizes),
                    bytes);
    return value_of(StoredTensor(name, std::make_shared<Blob>(Blob{file_, data_start_ + start, count, type}), sizes));
  }

  void verify(std::string head) const {
    if (head.size() > kSumOffset + kBlankSum.size() &&
        head.compare(kLengthBytes, kHeaderStart.size(), kHeaderStart) == 0) {
      const std::string declared = head.substr(kSumOffset, kBlankSum.size());
      head.replace(kSumOffset, kBlankSum.size(), kBlankSum);
      if (declared == sum_text(file_->checksum(data_start_, continue_crc(0, head)))) return;
    }
    file_->refuse(
        "is damaged: its checksum does not match its contents. A program that rewrites such a file must drop the "
        "metadata whose names start with \"pullback.\".");
  }

  void read_listing(const Json& listing, Entries& tensors, Entries& entries) const {
    for (const Json& item : listing.get_ref<const Json::array_t&>()) {
      const auto &key = item.at(0).get_ref<const std::string&>(), &kind = item.at(1).get_ref<const std::string&>();
      Value value = read_value(kind, item.at(2), tensors.find(key));
      if (item.size() > 3) value.grouping = grouping_numbered(integer(item[3]));
      entries.add_from(*file_, key, std::move(value));
    }
  }

  Value read_value(const std::string& kind_name, const Json& content, Entry* tensor) const {
    const auto text = [](const Json& string) { return std::string_view(string.get_ref<const std::string&>()); };
    Value value{.kind = static_cast<Kind>(std::find(std::begin(kKinds), std::end(kKinds), kind_name) - kKinds)};
    if (value.kind == Kind::Bool || value.kind == Kind::Int) value.integer = integer(content);
    if (value.kind == Kind::Real) value.real = from_text<double>(text(content));
    if (value.kind == Kind::Text) value.text = text(content);
    if (value.kind == Kind::Ints) value.integers = integers(content);
    if (value.kind == Kind::Reals)
      for (const Json& real : content.get_ref<const Json::array_t&>())
        value.reals.push_back(from_text<double>(text(real)));
    if (value.kind == Kind::Tensor) {
      if (!tensor) file_->refuse("is damaged: it lists a tensor that it lacks.");
      value = std::move(tensor->value);
      value.tensor.requires_grad = integer(content) != 0;
    } else if (kind_name == "bytes") {
      value.kind = Kind::Text;
      for (size_t i = 0; i < text(content).size(); i += 2)
        value.text += static_cast<char>(from_text<uint8_t>(text(content).substr(i, 2), 16));
    } else if (value.kind == Kind::Unreadable) {
      value.text = "a value of the unknown kind " + in_quotes(kind_name);
    }
    return value;
  }

  SourcePtr file_;
  uint64_t data_start_ = 0;
};

}  // namespace

void check_json_nesting(const Source& file, std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string)
      i += text[i] == '\\';
    else
      depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
    if (depth > kMaxNesting) file.refuse("has JSON nested more deeply than the limit of {}.", kMaxNesting);
  }
}

void read_safetensors(const SourcePtr& file, Entries& entries) {
  try {
    Reader(file).read(entries);
  } catch (const Json::exception& error) {
    file->refuse("is damaged: its header is not that of a safetensors file: {}.", in_quotes(error.what()));
  }
}

SafetensorsWriter::SafetensorsWriter(Entries& entries) {
  std::vector<Entry*> all = entries.under("");
  PULLBACK_CHECK(all.size() <= kMaxEntries, ValueError, "{} entries are over the limit of {}. Stack small tensors.",
                 all.size(), kMaxEntries);
  std::map<std::string, std::string> notes = entries.metadata;
  notes.emplace("format", "pt");
  notes[kVersionKey] = kVersion;
  notes[kEntriesKey] = json_list(all, json_entry);
  header_ = message("{}{}{}\"", std::string(kLengthBytes, '\0'), kHeaderStart, kBlankSum);
  for (const auto& [name, text] : notes) header_ += "," + json_text(name) + ":" + json_text(text);
  header_ += "}";

  // Wider elements first, so that every tensor is aligned for those who map the file.
  uint64_t next = 0;
  for (const size_t width : {16, 8, 4, 2, 1}) {
    for (const Entry* entry : all) {
      if (entry->value.kind != Kind::Tensor) continue;
      const Geometry& geometry = entry->value.tensor.geometry();
      if (elementSize(geometry.dtype()) != width) continue;
      PULLBACK_CHECK(entry->key != kMetadata, ValueError, "a tensor cannot be named \"{}\".", kMetadata);
      const uint64_t start = std::exchange(next, next + geometry.numel() * width);
      header_ +=
          message(R"(,{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", json_text(entry->key),
                  element_type(geometry.dtype()).safetensors, json_list(geometry.sizes(), json_integer), start, next);
      tensors_.push_back(&entry->value.tensor);
    }
  }
  header_ += "}";
  header_.append(-header_.size() % 8, ' ');
  const uint64_t length = header_.size() - kLengthBytes;
  PULLBACK_CHECK(length <= kMaxHeaderBytes, ValueError,
                 "the names and values take {} bytes, over the limit of {}. Put long lists into tensors.", length,
                 kMaxHeaderBytes);
  std::memcpy(header_.data(), &length, kLengthBytes);
}

std::string SafetensorsWriter::write_and_sum(Sink sink) const {
  // What is summed is a copy, so the sum is right even if another thread is writing to a tensor.
  constexpr size_t kPiece = 1 << 18;
  std::string buffer = header_;
  uint32_t crc = 0;
  const auto flush = [&] {
    crc = continue_crc(crc, buffer);
    sink(buffer);
    buffer.clear();
  };
  for (const StoredTensor* tensor : tensors_)
    write_elements(tensor->load(), [&](std::string_view bytes) {
      for (size_t done = 0; done < bytes.size(); done += kPiece) {
        if (buffer.size() >= kPiece) flush();
        buffer += bytes.substr(done, kPiece);
      }
    });
  flush();
  return sum_text(crc);
}

void SafetensorsWriter::write_to(AtomicFile& file) {
  if (!file.can_overwrite()) return write_to(Sink(file));
  file.overwrite(kSumOffset, write_and_sum(file));
}

void SafetensorsWriter::write_to(Sink sink) {
  header_.replace(kSumOffset, kBlankSum.size(), write_and_sum([](std::string_view) {}));
  write_and_sum(sink);
}

}  // namespace pullback::serialize::detail
