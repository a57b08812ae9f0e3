#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

struct URegularExpression;

namespace llm {

/// Byte-level byte-pair encoding, as a `tokenizer.json` of Hugging Face's describes it. Any other kind is refused.
class Tokenizer {
 public:
  explicit Tokenizer(const nlohmann::json& description);

  std::vector<int64_t> encode(std::string_view text) const;
  /// A token's bytes, which may be part of a character.
  std::string decode(int64_t token) const;

 private:
  using Tokens = std::vector<int64_t>;
  struct Merge {
    size_t rank;
    int64_t token;
  };

  void add_rule(const std::string& pattern);
  void add_pre_tokenizer(const nlohmann::json& step);
  void split(std::string_view text, size_t rule, Tokens& tokens) const;
  void encode_word(std::string_view word, Tokens& tokens) const;

  /// Each cuts the pieces that the one before left, at both ends of its matches. The first finds the added tokens.
  std::vector<std::shared_ptr<URegularExpression>> rules_;
  std::map<std::string, int64_t, std::less<>> added_;
  std::unordered_map<char, int64_t> token_of_byte_;
  std::map<std::pair<int64_t, int64_t>, Merge> merges_;
  std::unordered_map<int64_t, std::string> bytes_of_token_;
};

}  // namespace llm
