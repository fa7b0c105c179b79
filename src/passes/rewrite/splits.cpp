#include "passes/rewrite/splits.h"

#include "core/fail.h"

namespace tenfuse::passes {

std::optional<Values> emit_parts(const Node& split, Emitter& emitter) {
  const bool unbinds = is_any(split, {"aten::unbind", "aten::unbind_copy"});
  const bool is_chunk = split.is("prim::ConstantChunk");
  if (!unbinds && !is_chunk &&
      !is_any(split, {"aten::split", "aten::split_with_sizes", "aten::chunk", "aten::split_copy",
                      "aten::split_with_sizes_copy", "aten::unsafe_split", "aten::unsafe_split_with_sizes",
                      "aten::unsafe_chunk"})) {
    return std::nullopt;
  }
  Inference& inference = emitter.inference();
  if (split.inputs().empty() || !inference.tensor(split.input(0))) return std::nullopt;
  const std::optional<ops::Evaluation> evaluation = inference.infer(split);
  // A guard would go with the node.
  if (!evaluation || !evaluation->guards.empty()) return std::nullopt;

  Value* whole = split.input(0);
  const Value* dim = given(split, unbinds ? 1 : 2);
  const auto stated = is_chunk ? split.attribute("dim")->as_int() : dim ? int_of(dim) : 0;
  const std::optional<std::size_t> axis = wrap_index(stated, inference.tensor(whole)->sizes.size());
  if (!axis) return std::nullopt;

  Values parts;
  Size begin = 0;
  for (const ops::Value& result : is_chunk ? evaluation->results : *evaluation->results[0].as<ops::Values>()) {
    const Size end = begin + (unbinds ? 1 : result.as<ops::TensorValue>()->sizes()[*axis]);
    Value* part = unbinds ? emitter.op("aten::select", {whole, *axis, begin}) : emitter.slice(whole, *axis, begin, end);

    parts.push_back(split.kind().ends_with("_copy") ? emitter.contiguous_copy(part) : part);
    begin = end;
  }
  return parts;
}

void replace_split(Node& split, const Values& parts, Emitter& emitter) {
  if (!split.is("prim::ConstantChunk")) return split.output()->replace_uses_with(emitter.tensor_list(parts));
  for (std::size_t i = 0; i < parts.size(); ++i) split.output(i)->replace_uses_with(parts[i]);
}

}  // namespace tenfuse::passes
