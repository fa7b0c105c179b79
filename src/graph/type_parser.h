#pragma once

#include <map>

#include "graph/scanner.h"
#include "graph/type.h"

namespace tenfuse::ir {

/// Reads types and sizes, and remembers the symbols that the text declares.
class TypeParser {
 public:
  explicit TypeParser(Scanner& in) : in_(in) {}

  Type type();
  /// For an input of the graph. NNC's `SS(-2)` is the symbol SS_2 here; elsewhere it is left to inference.
  Type input_type();
  Size size();
  /// The symbol of this name, if the text has had one.
  std::optional<Size> find_symbol(std::string_view name) const;
  /// The rest of `symbol n in [1, 65)`.
  void declare_symbol();

 private:
  Type plain_type();
  Type tuple_type(bool has_names);
  Type named_type(std::string_view name);
  Type tensor_type(PartialTensor tensor);
  void tensor_property(PartialTensor& tensor);
  std::optional<Size> optional_size();
  Size product();
  Size factor();

  Scanner& in_;
  bool is_input_ = false;
  std::map<std::string, Size, std::less<>> symbols_;
};

}  // namespace tenfuse::ir
