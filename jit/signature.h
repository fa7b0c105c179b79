#pragma once

// What a compiled graph takes and gives: finding the symbols' values in a call's inputs, and checking those.

#include "codegen/size_names.h"
#include "codegen/size_program.h"
#include "tenfuse/compile.h"

namespace tenfuse::jit {

/// A tensor type, as numbers of a call's values.
struct Layout {
  DType dtype = DType::float32;
  std::vector<int> sizes;
  std::vector<int> strides;

  bool has_sizes_of(const TensorView& view, const std::int64_t* values) const;
  /// Strides that reach no second element do not count. The sizes must match.
  bool has_strides_of(const TensorView& view, const std::int64_t* values) const;
};

class Signature {
 public:
  /// `places` tell where the inputs are declared.
  Signature(const Plan& plan, std::vector<Place> places);

  const std::vector<InputInfo>& inputs() const { return inputs_; }
  const std::vector<TensorType>& outputs() const { return outputs_; }
  const Sizes& symbols() const { return symbols_; }
  const codegen::SizeNames& size_names() const { return size_names_; }
  const Layout& input_layout(std::size_t input) const { return input_layouts_[input]; }
  const Layout& output_layout(std::size_t output) const { return output_layouts_[output]; }
  int output_bytes(std::size_t output) const { return output_bytes_[output]; }

  /// The symbols that no input tells. With any, only a raw call is possible.
  const Sizes& untold() const { return untold_; }

  /// It computes a call's values.
  codegen::SizeProgram& program() { return program_; }
  /// Follows the last addition to `program`.
  void seal();

  /// The room that `bind` and `evaluate` need.
  std::size_t scratch_size() const { return is_settled_ ? 0 : program_.value_count(); }
  /// Whether a size of an output depends on the data. It then counts as 0, until `complete` brings in its value.
  bool has_found_sizes() const { return found_count_ > 0; }
  void complete(const std::int64_t* found, std::int64_t* scratch) const;
  /// Checks the inputs' dtypes and sizes, and returns the call's values, which may be in `scratch`.
  const std::int64_t* bind(std::span<const TensorView> inputs, std::int64_t* scratch) const;
  /// The same, from the values of the symbols.
  const std::int64_t* evaluate(const std::int64_t* sizes, std::int64_t* scratch) const {
    return is_settled_ ? constants_.data() : evaluate_and_check(sizes, scratch);
  }

  /// Throws an `Error` at the input's place: "input 'x' " and then `problem`.
  [[noreturn]] void refuse(std::size_t input, const std::string& problem) const;

 private:
  /// A number in a call's inputs that is `factor * symbol + rest`, where those two are known by then.
  struct Source {
    enum class Part : std::uint8_t { size, value, stride };
    int symbol = 0;
    std::size_t input = 0;
    Part part = Part::size;
    int axis = 0;
    Size factor;
    Size rest;
  };

  void find_sources();
  std::int64_t solve(const Source& source, const TensorView& input, const std::int64_t* values) const;
  const std::int64_t* evaluate_and_check(const std::int64_t* sizes, std::int64_t* scratch) const;
  void check_guards(const std::int64_t* values, bool overflowed) const;
  std::string where_is(const Size& symbol) const;
  [[noreturn]] void refuse_type(std::size_t input, const TensorView& found, const std::int64_t* values) const;

  std::vector<InputInfo> inputs_;
  std::vector<Place> places_;
  std::vector<TensorType> outputs_;
  Sizes symbols_;
  codegen::SizeNames size_names_;
  std::size_t found_count_;
  std::vector<Guard> guards_;
  std::vector<Source> sources_;
  Sizes untold_;
  std::size_t required_inputs_ = 0;

  codegen::SizeProgram program_;
  std::vector<Layout> input_layouts_;
  std::vector<Layout> output_layouts_;
  std::vector<int> int_values_;
  std::vector<int> output_bytes_;
  std::vector<int> guard_values_;
  /// With no symbols, every call has these values.
  std::vector<std::int64_t> constants_;
  bool is_settled_ = false;
};

/// As in " (with n = 3)", or empty.
std::string describe(const Sizes& symbols, const std::int64_t* values);

/// As in "float32[2, 3]".
std::string type_text(const TensorView& view);

}  // namespace tenfuse::jit
