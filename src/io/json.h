#pragma once

// JSON whose every access is checked: a wrong shape throws an `Error` that names the field.

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tenfuse::io {

inline constexpr std::size_t kMaxJsonBytes = std::size_t{128} << 20U;
inline constexpr int kMaxJsonDepth = 256;
/// An exported graph has about a hundred for each node.
inline constexpr std::size_t kMaxJsonValues = 5'000'000;

/// Fails if JSON of this size would be refused.
void check_json_bytes(std::size_t bytes, const std::string& name);

/// A value within a `JsonDocument`, which must outlive it.
class Json {
 public:
  Json(const nlohmann::json& value, std::string_view key) : value_(&value), key_(key) {}

  /// The name of this member, or of the array that this is an element of.
  std::string_view key() const { return key_; }

  Json operator[](std::string_view key) const;
  /// A member that is null counts as absent.
  std::optional<Json> find(std::string_view key) const;
  std::vector<Json> members() const;
  /// The one member of a tagged union.
  Json alternative() const;
  std::vector<Json> elements() const;

  bool is_string() const;
  /// One that an int64 holds.
  bool is_integer() const;
  const std::string& string() const;
  bool boolean() const;
  std::int64_t integer() const;
  /// Also "Infinity", "-Infinity" and "NaN".
  double number() const;

  std::string dump() const;

 private:
  void expect(bool is_right, std::string_view expected) const;

  const nlohmann::json* value_;
  std::string_view key_;
};

class JsonDocument {
 public:
  /// `name` goes into messages.
  JsonDocument(std::string_view text, std::string name);

  Json root() const { return {*root_, name_}; }

 private:
  std::shared_ptr<nlohmann::json> root_;
  std::string name_;
};

/// `text` as a JSON string.
std::string json_string(const std::string& text);

}  // namespace tenfuse::io
