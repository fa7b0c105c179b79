#pragma once

// Constants as text, in both directions.
//
// PyTorch prints a tensor of one element as `{1.5}`, a short one as a table that ends in `[ CPUFloatType{2,3} ]`, and a
// longer one as `<Tensor>`. We read the first two, and print `{1.5, 2.}` or, for many elements, their bytes in
// row-major order as `<Tensor bytes=0000c03f...>`. `<Tensor "key">` stands for values that are kept elsewhere.

#include "graph/type_parser.h"
#include "tenfuse/graph.h"

namespace tenfuse::ir {

std::string constant_text(const Constant& constant);

class ConstantParser {
 public:
  ConstantParser(Scanner& in, TypeParser& types, const ParseOptions& options)
      : in_(in), types_(types), options_(options) {}

  /// Where `type` is unknown, the text decides.
  Constant constant(const Type& type);

 private:
  Constant untyped();
  Constant sequence(const Type& type);
  Constant tensor(const Type& type);
  Constant braced_tensor(const Type& type);
  Constant table_tensor(const Type& type);
  Constant angled_tensor(const Type& type);
  void refuse_rounded(const Place& place, std::string_view printed) const;

  Scanner& in_;
  TypeParser& types_;
  ParseOptions options_;
};

}  // namespace tenfuse::ir
