#include "tokenizer.h"

#include <unicode/uregex.h>
#include <unicode/utf8.h>

#include <cctype>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace llm {
namespace {

using nlohmann::json;

// GPT-2's rule, which a file names but does not spell out.
constexpr const char* kWords = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

void require(bool supported, const std::string& what) {
  if (!supported) throw std::runtime_error("tokenizer.json: this example cannot follow " + what);
}

void check(UErrorCode status) {
  if (U_FAILURE(status)) throw std::runtime_error(std::string("the tokenizer's pattern: ") + u_errorName(status));
}

/// Requires that each of these settings is absent, null, false or empty.
void require_unset(const json& object, std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    const json value = object.value(key, json());
    require(value.is_null() || value == false || value == json(""), std::string(key) + " = " + value.dump());
  }
}

/// The file writes each byte as a visible character: itself if it is one in Latin-1, and otherwise the next from 256.
std::string bytes_of(const std::string& spelling) {
  static const auto table = [] {
    std::unordered_map<UChar32, char> bytes;
    for (int byte = 0, spare = 256; byte < 256; ++byte)
      bytes[(byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++] = static_cast<char>(byte);
    return bytes;
  }();
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    UChar32 character = 0;
    U8_NEXT_UNSAFE(spelling, at, character);
    const auto found = table.find(character);
    if (found == table.end()) return spelling;  // An added token, which is written as it is.
    bytes += found->second;
  }
  return bytes;
}

std::string escaped(const std::string& literal) {
  std::string pattern;
  for (const char c : literal)
    pattern += std::ispunct(static_cast<unsigned char>(c)) ? std::string{'\\', c} : std::string{c};
  return pattern;
}

}  // namespace

Tokenizer::Tokenizer(const json& description) {
  const json &model = description.at("model"), &vocabulary = model.at("vocab");
  require(model.value("type", "BPE") == "BPE", "any model but BPE");
  require(description.value("/decoder/type"_json_pointer, "") == "ByteLevel", "any decoder but ByteLevel");
  require_unset(description, {"normalizer"});
  require_unset(model,
                {"dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "ignore_merges"});
  if (const json after = description.value("post_processor", json()); !after.is_null())
    require(after.at("type") == "ByteLevel" || after.value("special_tokens", json(true)).empty(),
            "a post_processor that adds tokens");

  for (const auto& [spelling, token] : vocabulary.items()) {
    const std::string& bytes = bytes_of_token_[token] = bytes_of(spelling);
    if (bytes.size() == 1) token_of_byte_[bytes[0]] = token;
  }
  for (const json& merge : model.at("merges")) {
    // Two strings, or in older files one with a space in it.
    const std::string both =
        merge.is_string() ? merge : json(merge.at(0).get<std::string>() + " " + merge.at(1).get<std::string>());
    const std::string left = both.substr(0, both.find(' ')), right = both.substr(both.find(' ') + 1);
    merges_.insert({{vocabulary.at(left), vocabulary.at(right)}, {merges_.size(), vocabulary.at(left + right)}});
  }

  for (const json& token : description.value("added_tokens", json::array())) {
    require_unset(token, {"single_word", "lstrip", "rstrip"});
    added_[bytes_of_token_[token.at("id")] = token.at("content")] = token.at("id");
  }
  std::string any_added;
  // Backwards, so that a token is tried before one that it starts with.
  for (auto token = added_.rbegin(); token != added_.rend(); ++token) any_added += escaped(token->first) + "|";
  add_rule(any_added + "(?!)");
  add_pre_tokenizer(description.at("pre_tokenizer"));
}

void Tokenizer::add_rule(const std::string& pattern) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUTextPointer text(utext_openUTF8(nullptr, pattern.data(), std::ssize(pattern), &status));
  rules_.emplace_back(uregex_openUText(text.getAlias(), 0, nullptr, &status), uregex_close);
  uregex_setStackLimit(rules_.back().get(), 0, &status);
  check(status);
}

void Tokenizer::add_pre_tokenizer(const json& step) {
  const std::string type = step.at("type");
  if (type == "Sequence") {
    for (const json& inner : step.at("pretokenizers")) add_pre_tokenizer(inner);
  } else if (type == "Digits") {
    add_rule(step.at("individual_digits") ? R"(\p{N})" : R"(\p{N}+)");
  } else {
    require(type == "ByteLevel", "the pre-tokenizer " + type);
    require_unset(step, {"add_prefix_space"});
    if (step.value("use_regex", true)) add_rule(kWords);
  }
}

std::vector<int64_t> Tokenizer::encode(std::string_view text) const {
  Tokens tokens;
  split(text, 0, tokens);
  return tokens;
}

std::string Tokenizer::decode(int64_t token) const {
  const auto found = bytes_of_token_.find(token);
  return found == bytes_of_token_.end() ? "" : found->second;  // Models pad their vocabularies.
}

void Tokenizer::split(std::string_view text, size_t rule, Tokens& tokens) const {
  if (text.empty()) return;
  if (const auto found = added_.find(text); found != added_.end()) return tokens.push_back(found->second);
  if (rule == rules_.size()) return encode_word(text, tokens);

  UErrorCode status = U_ZERO_ERROR;
  URegularExpression* const matcher = rules_[rule].get();
  const icu::LocalUTextPointer subject(utext_openUTF8(nullptr, text.data(), std::ssize(text), &status));
  uregex_setUText(matcher, subject.getAlias(), &status);
  size_t done = 0;
  while (uregex_findNext(matcher, &status)) {
    const size_t start = uregex_start64(matcher, 0, &status), end = uregex_end64(matcher, 0, &status);
    split(text.substr(done, start - done), rule + 1, tokens);
    split(text.substr(start, end - start), rule + 1, tokens);
    done = end;
  }
  check(status);
  split(text.substr(done), rule + 1, tokens);
}

void Tokenizer::encode_word(std::string_view word, Tokens& tokens) const {
  Tokens parts;
  for (const char byte : word) {
    if (const auto found = token_of_byte_.find(byte); found != token_of_byte_.end())
      parts.push_back(found->second);
    else
      std::fprintf(stderr, "The vocabulary lacks the byte 0x%02hhx, which is left out.\n", byte);
  }
  // Each round joins every occurrence of the pair that was learned first.
  for (;;) {
    auto best = merges_.end();
    for (size_t i = 0; i + 1 < parts.size(); ++i) {
      const auto merge = merges_.find({parts[i], parts[i + 1]});
      if (merge != merges_.end() && (best == merges_.end() || merge->second.rank < best->second.rank)) best = merge;
    }
    if (best == merges_.end()) break;
    Tokens joined;
    for (size_t i = 0; i < parts.size(); ++i) {
      const bool joins = i + 1 < parts.size() && best->first == std::pair(parts[i], parts[i + 1]);
      joined.push_back(joins ? best->second.token : parts[i]);
      i += joins;
    }
    parts = std::move(joined);
  }
  tokens.insert(tokens.end(), parts.begin(), parts.end());
}

}  // namespace llm
