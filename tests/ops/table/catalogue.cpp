// Keeps the op table, the public headers and docs/ops.md in step. PULLBACK_WRITE_DOCS=1 rewrites the page.

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "ops/table/row.h"
#include "support/catch.h"

namespace table {
namespace {

using Names = std::vector<std::string>;

const std::string kPage = "docs/ops.md";
const std::string kMarker = "<!-- The rest of this page is generated from the op table. -->\n";

// These make tensors out of nothing or of random numbers, so they need no row.
const std::set<std::string> kExemptHeaders = {"factories", "random"};
// This one writes into a weight, outside the graph.
const std::set<std::string> kExemptFunctions = {"embedding_renorm_"};
// The table cannot check these gradients, so they have tests of their own.
const std::set<std::string> kGammaDraws = {"_standard_gamma", "_standard_gamma_grad", "_sample_dirichlet",
                                           "_sample_beta"};

struct Header {
  std::string name;
  Names functions;
};

std::string contents_of(const std::string& path) {
  std::ifstream file(path);
  INFO(path);
  REQUIRE(file.is_open());
  return {std::istreambuf_iterator<char>(file), {}};
}

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '_'; }

// The name that a declaration gives to a function that returns tensors, or nothing.
std::string function_in(const std::string& declaration) {
  const std::string head = declaration.substr(0, declaration.find('('));
  if (head == declaration || head.find("operator") != head.npos || head.find("template") != head.npos) return {};
  const size_t end = head.find_last_not_of(' ') + 1;
  size_t start = end;
  while (start > 0 && is_word_character(head[start - 1])) --start;
  return head.substr(0, start).find("Tensor") == head.npos ? "" : head.substr(start, end - start);
}

// The functions that text declares directly in namespace pullback, in order.
Names functions_in(const std::string& text) {
  Names functions, scopes;
  std::string statement;
  int parentheses = 0;
  for (const char c : text) {
    parentheses += (c == '(') - (c == ')');
    if (parentheses > 0 || (c != ';' && c != '{' && c != '}')) {
      if (c != ' ' || !statement.empty()) statement += c;
      continue;
    }
    if (scopes == Names{"namespace pullback "}) {
      const std::string name = function_in(statement);
      if (!name.empty() && std::count(functions.begin(), functions.end(), name) == 0) functions.push_back(name);
    }
    if (c == '{') scopes.push_back(statement);
    if (c == '}' && !scopes.empty()) scopes.pop_back();
    statement.clear();
  }
  return functions;
}

// The preprocessor's markers, `# 12 "path"`, say which header each line is from.
std::vector<Header> op_headers() {
  const std::string folder = "pullback/ops/";
  std::map<std::string, std::string> texts;
  std::istringstream lines(contents_of(PULLBACK_PREPROCESSED_OPS));
  std::string header;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("# ")) {
      const size_t start = line.rfind('/') + 1;
      header = line.substr(0, start).ends_with(folder) ? line.substr(start, line.rfind(".h\"") - start) : "";
    } else if (!header.empty() && !line.starts_with('#')) {
      texts[header] += line + ' ';
    }
  }
  std::vector<Header> headers;
  for (const auto& [name, text] : texts) headers.push_back({name, functions_in(text)});
  return headers;
}

bool is_form_of_another(const std::string& function, const Header& header) {
  for (const std::string suffix : {"_", "_out"})
    if (function.ends_with(suffix) && std::count(header.functions.begin(), header.functions.end(),
                                                 function.substr(0, function.size() - suffix.size())))
      return true;
  return false;
}

std::vector<const Row*> rows_for(const std::string& function) {
  std::vector<const Row*> rows;
  for (const Row& row : all_rows())
    if (row.name.substr(0, row.name.find('/')) == function ||
        std::count(row.aliases.begin(), row.aliases.end(), function))
      rows.push_back(&row);
  return rows;
}

std::string as_sentence(std::string text) {
  text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
  return text.ends_with('.') ? text : text + '.';
}

std::string gradient_of(const std::string& function) {
  if (kGammaDraws.contains(function)) return "See [Gamma draws](#gamma-draws).";
  const std::vector<const Row*> rows = rows_for(function);
  // Where an op's overloads differ, each convention is labelled with its first row.
  std::map<std::string, std::string> conventions;
  for (const Row* row : rows)
    if (!row->at_kinks.empty()) conventions.emplace(as_sentence(row->at_kinks), row->name);
  std::string text;
  for (const auto& [convention, row] : conventions)
    text += (text.empty() ? "" : " ") + (conventions.size() > 1 ? "*" + row + ":* " : "") + convention;
  if (std::none_of(rows.begin(), rows.end(), [](const Row* row) { return row->differentiable; }))
    return text.empty() ? "No gradient." : "No gradient. " + text;
  return text;
}

std::string as_cell(const std::string& text) {
  std::string cell;
  for (const char c : text) cell += c == '|' ? "\\|" : std::string(1, c);
  return cell;
}

// Ops with the same convention share a line.
std::string section_for(const Header& header) {
  std::map<std::string, std::string> ops_by_gradient;
  Names order;
  for (const std::string& function : header.functions) {
    if (is_form_of_another(function, header)) continue;
    const std::string gradient = gradient_of(function);
    std::string& ops = ops_by_gradient[gradient];
    if (ops.empty()) order.push_back(gradient);
    ops += (ops.empty() ? "`" : ", `") + function + "`";
  }
  if (order.empty()) return {};
  std::string section = "\n## `pullback/ops/" + header.name + ".h`\n\n| Ops | At kinks and ties |\n|---|---|\n";
  for (const std::string& gradient : order)
    section += "| " + ops_by_gradient[gradient] + " | " + as_cell(gradient) + " |\n";
  return section;
}

std::string autocast_table(const std::vector<Header>& headers) {
  const std::pair<Autocast, const char*> policies[] = {
      {Lower, "The guard's dtype"}, {Float32, "float32"}, {Promote, "The widest of their dtypes"}};
  std::string table = "\n| Operands take | Ops |\n|---|---|\n";
  for (const auto& [policy, title] : policies) {
    std::set<std::string> functions;
    for (const Header& header : headers)
      for (const std::string& function : header.functions)
        for (const Row* row : rows_for(function))
          if (row->under_autocast == policy) functions.insert(function);
    std::string ops;
    for (const std::string& function : functions) ops += (ops.empty() ? "`" : ", `") + function + "`";
    table += std::string("| ") + title + " | " + ops + " |\n";
  }
  return table;
}

}  // namespace

TEST_CASE("the scanner finds the functions that return tensors") {
  CHECK(functions_in("namespace pullback { Tensor a(int x = {}); std::tuple<Tensor, Tensor> b (); Tensor& a_(); "
                     "bool c(Tensor); Tensor operator+(Tensor); struct S { Tensor d(); }; inline Tensor e() { f(); } "
                     "namespace detail { Tensor g(); } }") == Names{"a", "b", "a_", "e"});
}

TEST_CASE("every public op has a row") {
  std::string missing;
  size_t checked = 0;
  for (const Header& header : op_headers())
    for (const std::string& function : header.functions) {
      if (kExemptHeaders.contains(header.name) || kExemptFunctions.contains(function)) continue;
      if (is_form_of_another(function, header)) continue;
      ++checked;
      if (rows_for(function).empty()) missing += function + " (" + header.name + ".h) ";
    }
  INFO("Add a row in tests/ops/rows/ for: " << missing);
  CHECK(missing.empty());
  CHECK(checked > 300);
}

TEST_CASE("no two rows have one name") {
  std::set<std::string> names;
  std::string repeated;
  for (const Row& row : all_rows())
    if (!names.insert(row.name).second) repeated += row.name + " ";
  INFO(repeated);
  CHECK(repeated.empty());
}

TEST_CASE("the page of ops says what the table says") {
  const std::string page = contents_of(kPage);
  REQUIRE(page.find(kMarker) != page.npos);
  std::string expected = page.substr(0, page.find(kMarker)) + kMarker;
  const std::vector<Header> headers = op_headers();
  expected += autocast_table(headers);
  for (const Header& header : headers) expected += section_for(header);
  if (std::getenv("PULLBACK_WRITE_DOCS")) std::ofstream(kPage) << expected;
  const bool current = contents_of(kPage) == expected;
  INFO("Run this test from the project's root with PULLBACK_WRITE_DOCS=1 to update " << kPage);
  CHECK(current);
}

}  // namespace table
