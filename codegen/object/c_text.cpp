#include "codegen/object/c_text.h"

#include <fmt/core.h>

#include <algorithm>

namespace tenfuse::codegen {
namespace {

/// The keywords of C and C++, and the lower-case macros of compilers and standard headers.
constexpr std::string_view kReserved =
    " alignas alignof and and_eq asm assert auto bitand bitor bool break case catch cdecl char class co_await co_return"
    " co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype default delete do"
    " double dynamic_cast else enum errno explicit export extern false far float for friend goto hyper if imaginary"
    " inline int interface linux long math_errhandling mutable namespace near new noexcept noreturn not not_eq nullptr"
    " operator or or_eq pascal private protected public register reinterpret_cast requires restrict return short signed"
    " sizeof small static static_assert static_cast stderr stdin stdout struct switch template this thread_local throw"
    " true try typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void volatile while xor"
    " xor_eq ";

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
bool is_alphanumeric(char c) { return is_digit(c) || is_upper(c) || is_lower(c); }
bool is_printable(char c) { return c >= ' ' && c <= '~'; }

}  // namespace

std::string Identifiers::add(std::string_view name, const std::string& kind) {
  // TorchScript calls the input x "x.1".
  if (name.ends_with(".1")) name.remove_suffix(2);
  std::string stem;
  for (const char c : name) {
    if (is_alphanumeric(c)) {
      stem += is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
    } else if (!stem.empty() && !stem.ends_with('_')) {
      stem += '_';
    }
  }
  if (stem.ends_with('_')) stem.pop_back();
  if (stem.empty() || is_digit(stem[0])) stem.insert(0, stem.empty() ? kind : kind + "_");
  if (kReserved.find(" " + stem + " ") != std::string_view::npos || stem.ends_with("_t")) stem += "_value";
  std::string identifier = stem;
  for (int copy = 2; !taken_.insert(identifier).second; ++copy) identifier = fmt::format("{}_{}", stem, copy);
  return identifier;
}

std::string upper_case(std::string text) {
  for (char& c : text) c = is_lower(c) ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

std::string comment_text(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const char last = safe.empty() ? ' ' : safe.back();
    if ((last == '*' && c == '/') || (last == '/' && c == '*') || (last == '?' && c == '?')) safe += ' ';
    safe += is_printable(c) && c != '\\' ? c : '_';
  }
  return safe;
}

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '?') literal += '\\';
    literal += is_printable(c) ? std::string(1, c) : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return literal + '"';
}

}  // namespace tenfuse::codegen
