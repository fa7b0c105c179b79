#include "io/pt2/inner_tensors.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "core/fail.h"
#include "io/stored_tensor.h"

namespace tenfuse::io::pt2 {
namespace {

/// One weight's description has under 2 KiB.
constexpr std::size_t kMaxPickleBytes = std::size_t{64} << 10U;

/// An int, a string, or a global's two lines; or else a container, whose items for a dict are keys and values in turn,
/// and for a call the callee and its arguments.
struct Pickled {
  std::optional<std::int64_t> integer;
  std::string_view text;
  std::vector<const Pickled*> items;
};

/// The opcodes of protocol 2 that `torch.save` writes.
class Pickle {
 public:
  Pickle(std::string_view bytes, const std::string& name) : rest_(bytes), name_(name) {
    if (bytes.size() > kMaxPickleBytes) fail("'{}' has a pickle of more than {} KiB", name, kMaxPickleBytes >> 10U);
    for (char code = take(1)[0]; code != '.'; code = take(1)[0]) step(code);
    check(stack_.size() == 1);
  }

  const Pickled& root() const { return *stack_[0]; }
  void check(bool is_valid) const {
    if (!is_valid)
      fail("'{}' is a pickle that describes no plain tensors; export the model with run_decompositions({{}})", name_);
  }

 private:
  std::string_view take(std::size_t count) {
    check(count <= rest_.size());
    const std::string_view front = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return front;
  }

  std::uint64_t number(std::size_t bytes) {
    std::uint64_t value = 0;
    check(bytes <= sizeof value);
    std::ranges::copy(take(bytes), reinterpret_cast<char*>(&value));
    return value;
  }

  void push(Pickled value) { stack_.push_back(&all_.emplace_back(std::move(value))); }

  std::vector<const Pickled*> pop(std::size_t count) {
    check(count <= stack_.size());
    std::vector<const Pickled*> items(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Pickled*> pop_to_mark() {
    check(!marks_.empty());
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  Pickled* top() const {
    check(!stack_.empty());
    return stack_.back();
  }

  void extend(const std::vector<const Pickled*>& items) { std::ranges::copy(items, std::back_inserter(top()->items)); }

  void step(char code) {
    switch (static_cast<unsigned char>(code)) {
      case 0x80: take(1); break;  // PROTO
      case '(': marks_.push_back(stack_.size()); break;
      case 'K': push({number(1)}); break;
      case 'M': push({number(2)}); break;
      case 'J': push({static_cast<std::int32_t>(number(4))}); break;
      case 0x8a: push({number(number(1))}); break;  // LONG1, which for a size is not negative
      case 'G': push({.text = take(sizeof(double))}); break;
      case 'X': push({.text = take(number(4))}); break;
      case 'c': push({.text = take(rest_.find('\n', rest_.find('\n') + 1) + 1)}); break;
      case 'N':
      case 0x88:  // NEWTRUE
      case 0x89:  // NEWFALSE
      case ')':
      case ']':
      case '}': push({}); break;
      case 't': push({.items = pop_to_mark()}); break;
      case 0x85:  // TUPLE1
      case 0x86:  // TUPLE2
      case 0x87: push({.items = pop(static_cast<unsigned char>(code) - 0x84)}); break;
      case 'R':
      case 0x81: push({.items = pop(2)}); break;  // NEWOBJ
      case 'a':
      case 'b': extend(pop(1)); break;
      case 's': extend(pop(2)); break;
      case 'e':
      case 'u': extend(pop_to_mark()); break;
      case 'Q': break;  // A storage is its persistent id.
      case 'q':
      case 'r': memo_[number(code == 'q' ? 1 : 4)] = top(); break;
      case 'h':
      case 'j': {
        const auto found = memo_.find(number(code == 'h' ? 1 : 4));
        check(found != memo_.end());
        stack_.push_back(found->second);
        break;
      }
      default: check(false);
    }
  }

  std::string_view rest_;
  const std::string& name_;
  std::deque<Pickled> all_;
  std::vector<Pickled*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::uint64_t, Pickled*> memo_;
};

constexpr std::pair<std::string_view, DType> kStorages[] = {
    {"Bool", DType::boolean},  {"Byte", DType::uint8},    {"Char", DType::int8},    {"Short", DType::int16},
    {"Int", DType::int32},     {"Long", DType::int64},    {"Half", DType::float16}, {"BFloat16", DType::bfloat16},
    {"Float", DType::float32}, {"Double", DType::float64}};

/// Its arguments are a function, a type, the function's arguments, and a dict of attributes.
constexpr std::string_view kWithState = "torch._tensor\n_rebuild_from_type_v2\n";

class Description {
 public:
  Description(std::string_view bytes, const std::string& name) : pickle_(bytes, name) {}

  const Pickled& root() const { return pickle_.root(); }

  const Pickled& item(const Pickled& container, std::size_t k) const {
    pickle_.check(k < container.items.size());
    return *container.items[k];
  }

  /// The arguments of a call of this function.
  const Pickled& arguments(const Pickled& call, std::string_view function) const {
    pickle_.check(item(call, 0).text == function);
    return item(call, 1);
  }

  const Pickled& attribute(const Pickled& object, std::string_view name) const {
    const Pickled& state = item(arguments(object, kWithState), 3);
    std::size_t k = 0;
    while (item(state, k).text != name) k += 2;
    return item(state, k + 1);
  }

  /// The arguments that rebuild a plain tensor. It may be a parameter, or have attributes of its own.
  const Pickled& tensor(const Pickled& object) const {
    constexpr std::string_view kPlain = "torch._utils\n_rebuild_tensor_v2\n";
    const std::string_view function = item(object, 0).text;
    if (function.starts_with("torch._utils\n_rebuild_parameter")) return arguments(item(item(object, 1), 0), kPlain);
    if (function != kWithState) return arguments(object, kPlain);
    check(item(item(object, 1), 0).text == kPlain && item(item(object, 1), 1).text == "torch\nTensor\n");
    return item(item(object, 1), 2);
  }

  std::int64_t integer(const Pickled& value) const {
    pickle_.check(value.integer.has_value());
    return *value.integer;
  }

  Shape shape(const Pickled& tuple) const {
    Shape sizes;
    for (const Pickled* size : tuple.items) sizes.push_back(integer(*size));
    return sizes;
  }

  DType dtype(const Pickled& storage_type) const {
    const auto* found = std::ranges::find_if(kStorages, [&](const auto& each) {
      return storage_type.text == fmt::format("torch\n{}Storage\n", each.first);
    });
    pickle_.check(found != std::end(kStorages));
    return found->second;
  }

  void check(bool is_valid) const { pickle_.check(is_valid); }

 private:
  Pickle pickle_;
};

}  // namespace

Tensor read_inner_tensor(ZipArchive& saved, std::span<const std::string> attributes, const std::string& name) {
  const Description description(saved.read("archive/data.pkl").bytes, name);
  const Pickled* object = &description.root();
  for (const std::string& attribute : attributes) object = &description.attribute(*object, attribute);
  const Pickled& tensor = description.tensor(*object);
  // A seventh argument would have the negative or the conjugate bit.
  description.check(tensor.items.size() == 6);
  const Pickled& storage = description.item(tensor, 0);
  return stored_tensor(saved.read(fmt::format("archive/data/{}", description.item(storage, 2).text)), name,
                       description.dtype(description.item(storage, 1)), description.shape(description.item(tensor, 2)),
                       description.shape(description.item(tensor, 3)),
                       description.integer(description.item(tensor, 1)));
}

}  // namespace tenfuse::io::pt2
