#include "jit/packing.h"

#include <cstring>
#include <set>
#include <utility>

#include "core/interrupt.h"
#include "core/layout.h"
#include "io/file.h"
#include "jit/shared_weights.h"
#include "loops/panels.h"
#include "passes/analysis/weight_uses.h"
#include "tenfuse/module.h"

namespace tenfuse {
namespace {

using passes::kFromPanels;

Shape sizes_in_panels(const Tensor& weight, int axis) {
  const int width = panel_width_for(weight.dtype());
  Shape sizes = in_panel_order(weight.sizes(), axis);
  sizes.insert(sizes.begin(), (weight.sizes()[axis] + width - 1) / width);
  sizes.push_back(width);
  return sizes;
}

enum class Direction : std::uint8_t { pack, unpack };

template <typename Element>
void move_elements(const Tensor& weight, const Tensor& panels, int axis, Direction direction) {
  constexpr int kWidth = panel_width_for(sizeof(Element) == 8 ? DType::float64 : DType::float32);
  const Shape sizes = in_panel_order(weight.sizes(), axis);
  const Shape strides = in_panel_order(weight.strides(), axis);
  std::vector<std::int64_t> steps{0};
  for (std::size_t k = 0; k < sizes.size(); ++k) {
    for (const std::int64_t outer : std::exchange(steps, {})) {
      for (std::int64_t index = 0; index < sizes[k]; ++index) steps.push_back(outer + index * strides[k]);
    }
  }
  const std::int64_t stride = weight.strides()[axis];
  auto* packed = panels.data_as<Element>();
  for (std::int64_t panel = 0; panel < panels.sizes()[0]; ++panel) {
    Element* first = weight.data_as<Element>() + std::min(panel * kWidth, weight.sizes()[axis] - kWidth) * stride;
    for (const std::int64_t step : steps) {
      if (direction == Direction::pack) {
        for (int lane = 0; lane < kWidth; ++lane) packed[lane] = first[step + lane * stride];
      } else {
        for (int lane = 0; lane < kWidth; ++lane) first[step + lane * stride] = packed[lane];
      }
      packed += kWidth;
    }
    constexpr std::int64_t kPanelsBetweenEvictions = 64;
    if (const bool is_outermost = stride == std::ssize(steps);
        is_outermost && (panel + 1) % kPanelsBetweenEvictions == 0)
      jit::evict(weight, panel * kWidth * stride * sizeof(Element));
  }
}

void move_elements(const Tensor& weight, const Tensor& panels, int axis, Direction direction) {
  poll_interrupt();
  switch (size_of(weight.dtype())) {
    case 1: return move_elements<std::uint8_t>(weight, panels, axis, direction);
    case 2: return move_elements<std::uint16_t>(weight, panels, axis, direction);
    case 4: return move_elements<std::uint32_t>(weight, panels, axis, direction);
    default: return move_elements<std::uint64_t>(weight, panels, axis, direction);
  }
}

bool can_pack(const Tensor& weight, int axis) {
  return weight.dtype() != DType::boolean && !weight.quantization() && weight.sizes().size() >= 2 &&
         std::cmp_less(axis, weight.sizes().size()) && weight.sizes()[axis] >= panel_width_for(weight.dtype()) &&
         weight.numel() > 0 && is_dense(weight.sizes(), weight.strides());
}

Tensor copy_into(jit::WeightArena& arena, const Tensor& tensor) {
  const Tensor copy = arena.take(tensor.dtype(), tensor.sizes(), tensor.strides());
  if (tensor.numel() > 0) std::memcpy(copy.data(), tensor.data(), tensor.span_bytes());
  return jit::share(tensor.quantization() ? copy.quantized(*tensor.quantization()) : copy);
}

/// A constant with these values and the attributes of `like`.
ir::Value* constant_like(const ir::Node& like, ir::Node* position, const Tensor& values) {
  ir::Value* constant = position->owner().insert_constant(position, {values});
  constant->node()->set_place_from(like);
  if (const ir::Constant* key = like.attribute("key")) constant->node()->set_attribute("key", *key);
  return constant;
}

class Packer {
 public:
  explicit Packer(const std::vector<Graph*>& graphs) {
    for (Graph* graph : graphs) ir::for_each_node(ir_of(*graph), [this](ir::Node* node) { add(*node); });
    // One entry point may only look up the embedding that another also multiplies by.
    std::multimap<Shape, const Tensor*> multiplied;
    for (const Weight& weight : weights_) {
      if (weight.axis == 0) multiplied.emplace(weight.values.sizes(), &weight.values);
    }
    for (Weight& weight : weights_) {
      for (auto [other, end] = multiplied.equal_range(weight.values.sizes()); weight.is_table && other != end;
           ++other) {
        const Tensor& twin = *other->second;
        if (twin.type() == weight.values.type() && jit::have_same_bytes(twin, weight.values)) weight.axis = 0;
      }
    }
  }

  void run() {
    std::erase_if(weights_, [](const Weight& weight) { return !weight.axis && can_stay(weight.values); });
    // A weight that turns out to be a copy is in memory twice for a moment, so the largest come while there is room.
    std::ranges::stable_sort(weights_, std::greater(), [](const Weight& weight) { return weight.values.span_bytes(); });
    std::vector<std::size_t> bytes;
    for (const auto& [node, values, axis, is_table] : weights_)
      bytes.push_back((axis ? Tensor(nullptr, values.dtype(), sizes_in_panels(values, *axis)) : values).span_bytes());
    jit::WeightArena arena(bytes);
    for (Weight& weight : weights_) {
      const Tensor values = std::exchange(weight.values, {});
      if (weight.axis) {
        pack(*weight.node, values, *weight.axis, arena);
      } else {
        weight.node->set_attribute("value", {copy_into(arena, values)});
      }
      jit::evict(values, values.span_bytes());
    }
  }

 private:
  struct Weight {
    ir::Node* node;
    Tensor values;
    /// Of its columns, if it is to be packed.
    std::optional<int> axis;
    bool is_table = false;
  };

  /// The gaps of a slice may be far larger than its elements.
  static bool can_stay(const Tensor& values) {
    return jit::is_shared(values) || io::is_mapped(values.storage().get()) ||
           std::cmp_greater(values.span_bytes(), values.numel() * size_of(values.dtype()));
  }

  void add(ir::Node& node) {
    const Tensor* values = node.is(ir::kConstant) ? node.output()->constant()->as<Tensor>() : nullptr;
    if (values == nullptr) return;
    Weight& weight = weights_.emplace_back(Weight{&node, *values});
    // Bytes count as the floats that they stand for. Words and their scales exist only to be packed.
    const int bytes = size_of(values->dtype()) == 1 ? size_of(DType::float32) : size_of(values->dtype());
    const bool are_words = is_integer(values->dtype()) && size_of(values->dtype()) > 1;
    if (values->numel() * bytes < kLargeWeightBytes && !are_words) return;
    const auto uses = passes::uses_of_weight(*node.output());
    if (!uses || !can_pack(*values, uses->column_axis.value_or(0))) return;
    weight.axis = uses->column_axis;
    weight.is_table = !weight.axis;
  }

  static void pack(ir::Node& node, const Tensor& values, int axis, jit::WeightArena& arena) {
    const Tensor panels = arena.take(values.dtype(), sizes_in_panels(values, axis));
    move_elements(values, panels, axis, Direction::pack);
    ir::Block& block = node.owner();
    const auto ints = [&](const Shape& shape) {
      return block.insert_constant(&node, ir::Constant::of_ints(to_sizes(shape)));
    };
    ir::Node* view = block.insert(&node, kFromPanels,
                                  {constant_like(node, &node, jit::share(panels)), ints(values.sizes()),
                                   ints(values.strides()), block.insert_constant(&node, {Size(axis)})});
    view->set_place_from(node);
    node.output()->replace_uses_with(view->add_output(ir::Type::of(values.type()), node.output()->name()));
    node.destroy();
  }

  std::vector<Weight> weights_;
};

/// Leaves a node that `pack` could not have made for the compiler to judge.
void unpack(ir::Node& view) {
  const auto is_constant = [](const ir::Value* input) { return input->constant() != nullptr; };
  if (view.inputs().size() != 4 || view.outputs().size() != 1 || !view.output()->tensor() ||
      !std::ranges::all_of(view.inputs(), is_constant))
    return;
  const TensorType& type = *view.output()->tensor();
  const Tensor* panels = view.input(0)->constant()->as<Tensor>();
  const std::optional<std::size_t> axis = passes::wrap_index(passes::int_of(view.input(3)), type.sizes.size());
  if (!panels || !axis || view.input(1)->constant()->as_ints() != type.sizes ||
      view.input(2)->constant()->as_ints() != type.strides)
    return;
  Shape sizes;
  Shape strides;
  for (const Size& size : type.sizes) sizes.push_back(size.constant());
  for (const Size& stride : type.strides) strides.push_back(stride.constant());
  const Tensor layout(nullptr, panels->dtype(), sizes, strides);
  const auto column_axis = static_cast<int>(*axis);
  if (!can_pack(layout, column_axis) || panels->sizes() != sizes_in_panels(layout, column_axis) ||
      !panels->is_contiguous())
    return;

  const Tensor weight = Tensor::empty(panels->dtype(), sizes, strides);
  move_elements(weight, *panels, column_axis, Direction::unpack);
  ir::Value* constant = constant_like(*view.input(0)->node(), &view, weight);
  constant->set_name(view.output()->name());
  view.output()->replace_uses_with(constant);
  const std::set<ir::Value*> inputs(view.inputs().begin(), view.inputs().end());
  view.destroy();
  for (const ir::Value* input : inputs) {
    if (!input->is_used()) input->node()->destroy();
  }
}

}  // namespace

void jit::pack_weights(const std::vector<Graph*>& graphs) { Packer(graphs).run(); }

Tensor jit::shared_copy(const Tensor& tensor) {
  WeightArena arena({tensor.span_bytes()});
  return copy_into(arena, tensor);
}

Graph unpack_weights(Graph graph) {
  ir::for_each_node(ir_of(graph), [](ir::Node* node) {
    if (node->is(kFromPanels)) unpack(*node);
  });
  return graph;
}

}  // namespace tenfuse
