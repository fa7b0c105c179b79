#include <algorithm>
#include <cstdlib>
#include <random>

#include "ops/harness.h"
#include "ops/registry.h"

namespace tenfuse::ops {
namespace {

/// Arguments of the right types and arbitrary values.
class Arguments {
 public:
  explicit Arguments(unsigned seed) : random_(seed) {}

  Values draw(const Schema& schema) {
    rank_ = below(5);
    size_ = 1 + below(3);
    dtype_ = below(2) == 0 ? float32 : static_cast<DType>(below(10));
    Values arguments;
    for (const Parameter& parameter : schema.parameters) arguments.push_back(draw(parameter));
    return arguments;
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % limit); }

  Value draw(const Parameter& parameter) {
    if (parameter.default_value && below(3) != 0) return *parameter.default_value;
    if (parameter.optional && below(2) == 0) return {};
    if (!parameter.is_list) return draw(parameter.type);
    Values items;
    for (int count = below(4); count > 0; --count)
      items.push_back(parameter.optional_elements && below(3) == 0 ? Value() : draw(parameter.type));
    return items;
  }

  Value draw(Parameter::Type type) {
    constexpr std::int64_t kIntegers[] = {0, 0, 1, 1, 1, 1, 2, 2, 3, -1, -1, -2, 6, INT64_MAX, INT64_MIN};
    constexpr double kFloats[] = {0, 0.5, 2, -1, 1e300, kInf, kNan};
    constexpr const char* kTexts[] = {"",         "cpu",  "none", "floor", "reflect",
                                      "circular", "same", "mean", "ij,j",  "...i->i"};
    switch (type == Parameter::Type::any ? static_cast<Parameter::Type>(1 + below(6)) : type) {
      case Parameter::Type::boolean: return below(2) == 0;
      case Parameter::Type::integer: return kIntegers[random_() % std::size(kIntegers)];
      case Parameter::Type::floating: return kFloats[random_() % std::size(kFloats)];
      case Parameter::Type::scalar: return draw(static_cast<Parameter::Type>(1 + below(3)));
      case Parameter::Type::string: return kTexts[random_() % std::size(kTexts)];
      default: break;
    }
    // Most tensors of one call are alike, so that many calls get past the first checks.
    Shape sizes(below(3) == 0 ? below(4) : rank_);
    for (std::int64_t& size : sizes) size = below(5) == 0 ? below(4) : size_;
    return counting(sizes, below(5) == 0 ? int64 : dtype_);
  }

  std::mt19937 random_;
  int rank_ = 0;
  int size_ = 0;
  DType dtype_ = float32;
};

bool is_small(const Value& value) {
  if (const auto* items = value.as<Values>()) return std::ranges::all_of(*items, is_small);
  const auto* x = value.as<TensorValue>();
  return !x || std::ranges::all_of(x->sizes(), [](const Size& size) { return provably_le(size, 100); });
}

// The interpreter throws `InternalError` for any access outside a buffer, so this also finds sizes that an op forgot
// to check.
TEST(BadArguments, GiveAResultOrAnErrorForEveryOp) {
  const char* rounds = std::getenv("TENFUSE_TEST_ROUNDS");
  const unsigned count = rounds ? std::stoi(rounds) : 30;
  for (const Entry& entry : built_in_ops().entries()) {
    for (unsigned seed = 0; seed < count; ++seed) {
      const Values arguments = Arguments(seed).draw(entry.schema());
      const std::string_view name = name_in(entry.text());
      try {
        const Evaluation evaluation = evaluate({}, name, arguments);
        // An op that loops runs only as part of a graph.
        if (is_small(evaluation.results) && evaluation.controls.empty()) run_all(name, arguments);
      } catch (const Error& error) {
        EXPECT_FALSE(error.message().empty());
      } catch (const std::exception& fault) {
        ADD_FAILURE() << entry.text() << " with seed " << seed << " and " << describe(arguments) << ": "
                      << fault.what();
        break;
      }
    }
  }
}

}  // namespace
}  // namespace tenfuse::ops
