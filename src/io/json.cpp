#include "io/json.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "core/fail.h"

namespace tenfuse::io {
namespace {

/// Takes the parser's events, and stops at the limits: those who walk the result recurse, and a value of two bytes can
/// take a hundred in memory. The parser's own callback would take time quadratic in an array's length.
class Builder final : public nlohmann::json::json_sax_t {
 public:
  using Json = nlohmann::json;

  Builder(Json& root, const std::string& name) : next_(&root), name_(name) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*count*/) override { return add(Json::object()); }
  bool start_array(std::size_t /*count*/) override { return add(Json::array()); }
  bool key(string_t& name) override { return (next_ = &(*open_.back())[std::move(name)]) != nullptr; }
  bool end_array() override { return end_object(); }
  bool end_object() override {
    open_.pop_back();
    return true;
  }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    fail("damaged: {} is not JSON: {:.200}", name_, error.what());
  }

 private:
  bool add(Json value) {
    if (++count_ > kMaxJsonValues) fail("{} has more than {} values", name_, kMaxJsonValues);
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    if (next_->is_structured()) open_.push_back(next_);
    if (std::ssize(open_) > kMaxJsonDepth) fail("{} is nested more than {} deep", name_, kMaxJsonDepth);
    return true;
  }

  Json* next_;
  const std::string& name_;
  std::vector<Json*> open_;
  std::size_t count_ = 0;
};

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
  Builder builder(*root_, name_);
  nlohmann::json::sax_parse(text, &builder);
}

std::string json_string(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace tenfuse::io
