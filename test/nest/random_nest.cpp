#include "nest/random_nest.h"

#include "loops/interpreter.h"
#include "loops/walk.h"
#include "tenfuse/math.h"

namespace tenfuse::test {
namespace {

Shape shape_of(const Sizes& sizes, const Substitution& values) {
  Shape shape;
  for (const Size& size : sizes) shape.push_back(substitute(size, values).constant());
  return shape;
}

/// An index below `size` for each value of the axis `i`, whose extent is `size`.
Size moved(const Size& i, const Size& size, Random& random) {
  switch (random.between(0, 11)) {
    case 0: return min(i + random.between(1, 2), size - 1);
    case 1: return max(i - 1, 0);
    case 2: return size - 1 - i;
    case 3: return i / 2;
    case 4: return size == 0 ? i : (i + 3) % size;
    default: return i;
  }
}

Buffer random_stage(const std::string& name, const Buffer& a, const Buffer& b, const Buffer& picks, Random& random) {
  const Size& rows = a.sizes()[0];
  const Size& columns = a.sizes()[1];
  const DType dtype = a.dtype();
  const auto near = [&](const Buffer& x, const Sizes& i) {
    return x(moved(i[0], rows, random), moved(i[1], columns, random));
  };
  const auto one = [&](const std::function<Expr(const Sizes&)>& element) { return compute(name, a.sizes(), element); };
  const Reducer ordered = {cast(dtype, 1), [](const Expr& sum, const Expr& term) { return sum * 3 - term; }};
  const Reducer reducer = random.one_of({Reducer::sum(dtype), Reducer::sum(dtype), Reducer::maximum(dtype), ordered});
  const auto reduced = [&](const Sizes& extents, const std::function<Expr(const Sizes&, const Sizes&)>& term) {
    return reduce(name, a.sizes(), extents, reducer, term);
  };
  switch (random.between(0, 15)) {
    case 0: return one([&](const Sizes& i) { return cases(i[1], {columns / 2}, {near(a, i), -near(b, i)}); });
    case 1: return one([&](const Sizes& i) { return select(Expr(i[0]) < Expr(i[1] + 2), a.at(i), near(b, i)); });
    case 2: return one([&](const Sizes& i) { return a(to_index(picks(i[0]), 0, rows), i[1]) - b.at(i); });
    case 3:
      return reduced({columns},
                     [&](const Sizes& i, const Sizes& r) { return a(i[0], r[0]) * b(i[0], (r[0] + i[1]) / 2); });
    case 4: return reduced({rows}, [&](const Sizes& i, const Sizes& r) { return a(r[0], i[1]) * b(i[0], i[1]); });
    case 5:
      return reduced(
          {2, 3}, [&](const Sizes& i, const Sizes& r) { return a(min(i[0] + r[0], rows - 1), max(i[1] - r[1], 0)); });
    case 6:
      return scan(name, a.sizes(), static_cast<int>(random.between(0, 1)), reducer,
                  [&](const Sizes& i) { return near(a, i); });
    case 7: {
      const auto target = [&](const Sizes& r) { return Sizes{to_index(picks(r[0])), moved(r[1], columns, random)}; };
      return update(
          name, a, a.sizes(), target, [&](const Sizes& r) { return b.at(r); },
          random.percent(50) ? std::optional(reducer) : std::nullopt);
    }
    case 8: {
      const auto step = [&](const Sizes& i, const Sizes& r, const std::vector<Expr>& so_far) {
        const Expr term = a(i[0], r[0]) - b(i[0], max(min(to_index(so_far[1]), i[1]), 0));
        return std::vector{max(term, so_far[0]), select(term > so_far[0], Expr(r[0]), so_far[1])};
      };
      const auto results = fold({name + ".top", name + ".place"}, a.sizes(), {columns}, {cast(dtype, 0), 0}, step);
      return one([&](const Sizes& i) { return results[0].at(i) + cast(dtype, results[1].at(i)); });
    }
    case 9:
    case 10: {
      const auto factors = [&](const Sizes& i, const Sizes& r) {
        const Size row = random.percent(20) ? to_index(picks(i[0]), 0, rows) : i[0];
        const Expr left = random.percent(20) ? cases(r[0], {2}, {a(row, r[0]), Expr(0)}) : a(row, r[0]);
        return std::pair(left, random.percent(20) ? cast(dtype, i[1] - r[0]) : b(r[0], i[1]));
      };
      const Buffer sum = contract(name + ".sum", a.sizes(), {min(rows, columns)}, factors);
      return one([&](const Sizes& i) { return cast(dtype, sum.at(i)); });
    }
    case 11: {
      const Buffer top = reduce_in_lanes(name + ".top", {rows}, columns, Reducer::sum(dtype),
                                         [&](const Sizes& i, const Size& r) { return a(i[0], r); });
      return one([&](const Sizes& i) { return near(b, i) - top(i[0]); });
    }
    case 12:
      return reduced({min(rows, columns)},
                     [&](const Sizes& i, const Sizes& r) { return a(i[0], r[0]) * b(r[0], i[1]); });
    default:
      return one([&](const Sizes& i) {
        const Expr first = near(a, i);
        const Expr sum = first * 3 + near(b, i);
        return is_float(dtype) && random.percent(20) ? tanh(sum) : sum;
      });
  }
}

}  // namespace

RandomNest::RandomNest(Random& random) {
  Sizes extents;
  for (const char* name : {"n", "m"}) {
    extents.emplace_back(random.percent(4) ? 0 : random.one_of({1, 2, 3, 5, 7, 8, 9, 12, 16, 17, 21, 35}));
    if (random.percent(35)) {
      sizes.emplace_back(Size::symbol(name), extents.back());
      extents.back() = sizes.back().first;
    }
  }
  const DType dtype = random.one_of({DType::float32, DType::float32, DType::int32, DType::float64, DType::int16});
  inputs = {Buffer("x", dtype, extents), Buffer("y", dtype, extents, {1, extents[0]}),
            Buffer("picks", DType::int64, {extents[0]})};
  for (const Buffer& input : inputs) {
    tensors.push_back(guarded_tensor(input.dtype(), shape_of(input.sizes(), sizes), shape_of(input.strides(), sizes)));
    const Contents rows = {Contents::Kind::indices, tensors.back().sizes()[0]};
    fill(tensors.back(), input.rank() == 1 ? rows : Contents{}, random);
  }
  std::vector<Buffer> readable = {inputs[0], inputs[1]};
  for (std::int64_t count = random.between(1, 3); count > 0; --count) {
    const Buffer other = random.one_of(readable);
    stages.push_back(random_stage("s" + std::to_string(stages.size()), readable.back(), other, inputs[2], random));
    readable.push_back(stages.back());
    if (count == 1 || random.percent(15)) outputs.push_back(stages.back());
  }
}

std::vector<Tensor> interpret(const LoopTree& nest, const Stmt& stmt, const RandomNest& given) {
  Kernel kernel{"whole", given.inputs, {}, stmt};
  std::vector<void*> pointers;
  for (const Tensor& tensor : given.tensors) pointers.push_back(tensor.data());
  std::vector<Tensor> outputs;
  for (const Buffer& output : nest.outputs()) {
    kernel.buffers.push_back(output);
    pointers.push_back(
        outputs.emplace_back(guarded_tensor(output.dtype(), shape_of(output.sizes(), given.sizes))).data());
  }
  for (const auto& [symbol, value] : given.sizes) kernel.symbols.push_back(symbol);
  Interpreter{kernel}(pointers.data(), shape_of(kernel.symbols, given.sizes).data());
  return outputs;
}

}  // namespace tenfuse::test
