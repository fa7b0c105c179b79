#include "graph/scanner.h"

#include <algorithm>
#include <charconv>

#include "core/fail.h"
#include "graph/limits.h"
#include "graph/spelling.h"

namespace tenfuse::ir {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
/// What indentation turns into when it is copied from a web page.
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
constexpr std::size_t kQuotedLength = 24;

template <typename Predicate>
std::size_t skip_while(std::string_view text, std::size_t position, const Predicate& holds) {
  while (position < text.size() && holds(text[position])) ++position;
  return position;
}

template <typename Number>
Number convert_number(std::string_view text, const Place& place, std::string_view what) {
  Number value{};
  const char* begin = text.data() + (text.starts_with('+') ? 1 : 0);
  const auto [end, error] = std::from_chars(begin, text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) {
    fail_at(place, "expected {}, found '{}'", what, text.substr(0, kQuotedLength));
  }
  return value;
}

}  // namespace

Scanner::Nested::Nested(Scanner& scanner) : scanner_(scanner) {
  if (scanner.depth_ == kMaxNesting) fail_at(scanner.place(), "nested more than {} deep", kMaxNesting);
  ++scanner.depth_;
}

Scanner::Scanner(std::string_view text, std::string file) : rest_(text), place_{std::move(file), 1, 1} {
  if (at("\xFF\xFE") || at("\xFE\xFF") || text.substr(0, 2).find('\0') != std::string_view::npos) {
    fail_at(place_, "expected UTF-8 text, found UTF-16 or binary data; save the file as UTF-8");
  }
  if (at(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
  line_start_ = rest_.data();
  skip_space();
}

const Place& Scanner::place() {
  place_.column = static_cast<int>(rest_.data() - line_start_) + 1;
  return place_;
}

void Scanner::skip_space() {
  while (!rest_.empty()) {
    const char c = rest_[0];
    if (c == ' ' || c == '\t' || c == '\f') {
      rest_.remove_prefix(1);
    } else if (c == '\n' || c == '\r') {
      rest_.remove_prefix(at("\r\n") ? 2 : 1);
      line_start_ = rest_.data();
      ++place_.line;
    } else if (c == '#') {
      rest_.remove_prefix(skip_while(rest_, 0, [](char next) { return next != '\n' && next != '\r'; }));
    } else if (c == kNoBreakSpace[0] && at(kNoBreakSpace)) {
      rest_.remove_prefix(kNoBreakSpace.size());
    } else {
      return;
    }
  }
}

std::string_view Scanner::take(std::size_t length) {
  const std::string_view token = rest_.substr(0, length);
  rest_.remove_prefix(length);
  skip_space();
  return token;
}

std::string_view Scanner::peek_word() const {
  if (!starts_identifier(peek())) return {};
  return rest_.substr(0, skip_while(rest_, 1, continues_identifier));
}

bool Scanner::at_number() const { return is_digit(peek()) || (at("-") && rest_.size() > 1 && is_digit(rest_[1])); }

bool Scanner::at_keyword_argument() const {
  const std::size_t length = peek_word().size();
  return length > 0 &&
         rest_.substr(skip_while(rest_, length, [](char c) { return c == ' ' || c == '\t'; })).starts_with('=');
}

bool Scanner::accept(std::string_view token) {
  if (!at(token)) return false;
  take(token.size());
  return true;
}

bool Scanner::accept_word(std::string_view word) { return peek_word() == word && accept(word); }

void Scanner::expect(std::string_view token) {
  if (!accept(token)) expected(fmt::format("'{}'", token));
}

void Scanner::expected(std::string_view what) {
  if (at_end()) fail_at(place(), "expected {}, found the end of the text", what);
  if (peek() == '\x1b') fail_at(place(), "expected {}, found a terminal's colour code; save the text plain", what);
  const auto is_printable = [](char c) { return c > ' ' && c < 0x7f; };
  if (!is_printable(peek())) {
    fail_at(place(), "expected {}, found the byte 0x{:02x}", what, static_cast<unsigned char>(peek()));
  }
  const std::size_t length = skip_while(rest_, 1, [&](char c) { return is_printable(c) && is_name_character(c); });
  fail_at(place(), "expected {}, found '{}'", what, rest_.substr(0, std::min(length, kQuotedLength)));
}

std::string_view Scanner::word(std::string_view what) {
  const std::size_t length = peek_word().size();
  if (length == 0) expected(what);
  return take(length);
}

std::string_view Scanner::value_name() {
  const std::string_view name = rest_.substr(0, skip_while(rest_, 1, is_name_character));
  const std::size_t length = std::min(name.size(), name.find(kNoBreakSpace));
  if (peek() != '%' || length < 2) expected("a value such as %x");
  return take(length).substr(1);
}

std::string_view Scanner::number() {
  const auto is_sign = [&](std::size_t at) { return at < rest_.size() && (rest_[at] == '-' || rest_[at] == '+'); };
  const std::size_t begin = is_sign(0) ? 1 : 0;
  if (const auto word = rest_.substr(begin, 3); word == "inf" || word == "nan") return take(begin + 3);
  std::size_t end = skip_while(rest_, begin, [](char c) { return is_digit(c) || c == '.'; });
  if (end == begin) expected("a number");
  if (end < rest_.size() && (rest_[end] == 'e' || rest_[end] == 'E')) {
    end = skip_while(rest_, end + (is_sign(end + 1) ? 2 : 1), is_digit);
  }
  return take(end);
}

std::int64_t Scanner::integer() {
  const int line = place().line;
  const int column = place_.column;
  const std::string_view text = number();
  // Most numbers are short ints, which need no place for a message.
  const bool is_plain = text.size() < 18 && is_integer_text(text);
  return to_integer(text, is_plain ? Place{} : Place{place_.file, line, column});
}

double Scanner::floating() {
  const Place start = place();
  return to_double(number(), start);
}

char Scanner::escaped(std::size_t& position) {
  constexpr std::string_view kLetters = "abfnrtv";
  constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v";
  const std::string_view digits = rest_.substr(position, 3);
  unsigned code = 0;
  if (const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 8).ptr;
      end != digits.data()) {
    position += end - digits.data();
    return static_cast<char>(code);
  }
  const char c = rest_[position++];
  const std::size_t letter = kLetters.find(c);
  return letter == std::string_view::npos ? c : kMeanings[letter];
}

std::string Scanner::string() {
  if (peek() != '"') expected("a string in double quotes");
  std::string text;
  for (std::size_t position = 1; position < rest_.size() && rest_[position] != '\n';) {
    const char c = rest_[position++];
    if (c == '"') {
      take(position);
      return text;
    }
    text += c == '\\' && position < rest_.size() ? escaped(position) : c;
  }
  fail_at(place(), "expected '\"' to close this string, found the end of the line");
}

std::string_view Scanner::until(std::string_view stops) {
  return take(
      skip_while(rest_, 0, [&](char c) { return c != '\n' && c != '\r' && std::ranges::count(stops, c) == 0; }));
}

bool is_integer_text(std::string_view number) { return number.find_first_of(".eEn") == std::string_view::npos; }

std::int64_t to_integer(std::string_view number, const Place& place) {
  return convert_number<std::int64_t>(number, place, "an int of at most 64 bits");
}

double to_double(std::string_view number, const Place& place) {
  return convert_number<double>(number, place, "a float");
}

}  // namespace tenfuse::ir
