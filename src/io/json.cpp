#include "io/json.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/fail.h"

namespace tenfuse::io {
namespace {

/// Those who walk the parser's result recurse, and a value of two bytes can take a hundred in memory.
void check_depth_and_count(std::string_view text, const std::string& name) {
  int depth = 0;
  std::size_t values = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if ((c == ',' || c == '[' || c == '{') && ++values > kMaxJsonValues) {
      fail("{} has more than {} values", name, kMaxJsonValues);
    }
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) fail("{} is nested more than {} deep", name, kMaxJsonDepth);
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
}

/// The library's destructor allocates for a container that is not empty, which ends the process when memory is out.
void empty_from_the_leaves(nlohmann::json& value) {
  if (!value.is_structured()) return;
  for (nlohmann::json& child : value) empty_from_the_leaves(child);
  value.clear();
}

void destroy(nlohmann::json* root) {
  empty_from_the_leaves(*root);
  delete root;
}

}  // namespace

void check_json_bytes(std::size_t bytes, const std::string& name) {
  if (bytes > kMaxJsonBytes) fail("{} has {} bytes, and the limit is {}", name, bytes, kMaxJsonBytes);
}

void Json::expect(bool is_right, std::string_view expected) const {
  if (!is_right) fail("damaged: expected {} in '{}', found a JSON {}", expected, key_, value_->type_name());
}

std::optional<Json> Json::find(std::string_view key) const {
  expect(value_->is_object(), "an object");
  const auto found = value_->find(key);
  if (found == value_->end() || found->is_null()) return std::nullopt;
  return Json(*found, found.key());
}

Json Json::operator[](std::string_view key) const {
  if (const auto found = find(key)) return *found;
  fail("damaged: '{}' has no '{}'", key_, key);
}

std::vector<Json> Json::members() const {
  expect(value_->is_object(), "an object");
  std::vector<Json> members;
  for (auto member = value_->begin(); member != value_->end(); ++member) members.emplace_back(*member, member.key());
  return members;
}

Json Json::alternative() const {
  expect(value_->is_object() && value_->size() == 1, "an object of one member");
  return {*value_->begin(), value_->begin().key()};
}

std::vector<Json> Json::elements() const {
  expect(value_->is_array(), "an array");
  std::vector<Json> elements;
  elements.reserve(value_->size());
  for (const nlohmann::json& element : *value_) elements.emplace_back(element, key_);
  return elements;
}

bool Json::is_string() const { return value_->is_string(); }

const std::string& Json::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

bool Json::boolean() const {
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

bool Json::is_integer() const {
  constexpr std::uint64_t kLargest = std::numeric_limits<std::int64_t>::max();
  return value_->is_number_unsigned() ? value_->get<std::uint64_t>() <= kLargest : value_->is_number_integer();
}

std::int64_t Json::integer() const {
  expect(is_integer(), "a 64-bit integer");
  return value_->get<std::int64_t>();
}

double Json::number() const {
  if (is_string()) {
    if (string() == "Infinity") return std::numeric_limits<double>::infinity();
    if (string() == "-Infinity") return -std::numeric_limits<double>::infinity();
    if (string() == "NaN") return std::numeric_limits<double>::quiet_NaN();
  }
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

std::string Json::dump() const { return value_->dump(); }

JsonDocument::JsonDocument(std::string_view text, std::string name)
    : root_(new nlohmann::json, destroy), name_(std::move(name)) {
  check_json_bytes(text.size(), name_);
  check_depth_and_count(text, name_);
  // Only a stream is parsed in place, so that a result left half built is ours to destroy.
  std::istringstream stream{std::string(text)};
  try {
    stream >> *root_;
  } catch (const nlohmann::json::exception& error) {
    fail("damaged: {} is not JSON: {:.200}", name_, error.what());
  }
  if (!(stream >> std::ws).eof()) fail("damaged: {} has more text after its JSON", name_);
}

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace tenfuse::io
