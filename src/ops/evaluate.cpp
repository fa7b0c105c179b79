#include "ops/evaluate.h"

#include "ops/elementwise.h"

namespace tenfuse::ops {
namespace {

/// Makes the twin's result the new value of the tensor that an in-place op writes.
Value written(const Call& call, const Value& result) {
  const auto* target = call[0].as<TensorValue>();
  const auto* value = result.as<TensorValue>();
  expect(target && value, "the first argument must be a tensor, not {}", describe(call[0]));
  expect(can_cast(value->dtype(), target->dtype()), "a result of {} cannot be written into a tensor of {}",
         value->dtype(), target->dtype());
  call.require_sizes(value->buffer, target->sizes(), "the result");
  return TensorValue{restrided(converted(value->buffer, target->dtype()), target->strides()), value->quantization};
}

Evaluation evaluate_once(const Entry& entry, std::string_view name, std::span<const Value> arguments, bool in_place,
                         Context context) {
  Evaluation evaluation;

  Call call(name, entry.schema(), complete(entry.schema(), arguments), context);
  Value result = apply_entry(entry, call);
  const bool is_view = entry.kind() == Kind::view;
  if (in_place && !is_view) result = written(call, result);
  evaluation.aliases = in_place || (is_view && !call.copies());
  evaluation.copy_margin = call.copy_margin();
  evaluation.stride_use = call.stride_use();
  evaluation.used_default_float = context.used_default_float;
  evaluation.guards = std::move(context.guards);
  evaluation.controls = std::move(context.controls);
  evaluation.data_sizes = std::move(context.data_sizes.symbols);
  if (entry.kind() == Kind::assertion) {
    if (const auto* check = result.as<TensorValue>()) evaluation.check = check->buffer;
  } else if (entry.schema().results == 1) {
    evaluation.results.push_back(std::move(result));
  } else if (entry.schema().results > 1) {
    evaluation.results = std::get<Values>(std::move(result.form));
  }
  return evaluation;
}

bool gives(const Evaluation& evaluation, DType dtype) {
  const auto* tensor = evaluation.results.empty() ? nullptr : evaluation.results.front().as<TensorValue>();
  return !tensor || tensor->dtype() == dtype;
}

/// The arguments with one number after another, and at last all of them, read as a true 0-d tensor.
std::vector<Values> other_readings(std::span<const Value> arguments) {
  std::vector<Values> readings;
  Values all(arguments.begin(), arguments.end());
  for (std::size_t k = 0; k < arguments.size(); ++k) {
    const auto* tensor = arguments[k].as<TensorValue>();
    if (!tensor || !tensor->is_number) continue;
    all[k] = readings.emplace_back(arguments.begin(), arguments.end())[k] = tensor->buffer;
  }
  if (readings.size() > 1) readings.push_back(std::move(all));
  return readings;
}

}  // namespace

Evaluation evaluate(const OpTable& table, std::string_view name, std::span<const Value> arguments,
                    std::optional<DType> annotated, const DataSizes& data_sizes) {
  const auto twin = pure_twin(table, name);
  const Overloads overloads = TableAccess::overloads(table, twin ? *twin : name);
  try {
    expect(!overloads.empty(), "unknown op; docs/ops.md lists those that are supported");
    const Entry& entry = pick_overload(overloads, arguments);
    const Context context{.default_float = annotated && is_float(*annotated) ? *annotated : DType::float32,
                          .data_sizes = data_sizes};
    Evaluation evaluation = evaluate_once(entry, name, arguments, twin.has_value(), context);
    if (!annotated || gives(evaluation, *annotated)) return evaluation;
    for (const Values& reading : other_readings(arguments)) {
      Evaluation other = evaluate_once(entry, name, reading, twin.has_value(), context);
      if (gives(other, *annotated)) return other;
    }
    return evaluation;
  } catch (const Error& error) {
    throw error.at({}, fmt::format("{}: ", name));
  }
}

}  // namespace tenfuse::ops
