#include "tenfuse/module.h"

#include <random>
#include <thread>

#include "jit/graphs.h"

namespace tenfuse::test {
namespace {

Tensor noise(DType dtype, const Shape& sizes, unsigned seed = 1) {
  std::mt19937 random(seed);
  std::vector<double> values(Tensor(nullptr, dtype, sizes).numel());
  for (double& value : values) value = std::uniform_real_distribution(-1.0, 1.0)(random);
  return Tensor::of(dtype, sizes, values);
}

Model layer(const Size& rows, const Tensor& weight) {
  GraphBuilder b;
  const auto x = b.input("x", TensorType::contiguous(weight.dtype(), {rows, weight.sizes()[1]}));
  return {b.finish({b.op("aten::linear", {x, b.weight("w", weight)})})};
}

/// "add" adds to the buffer `total`, and "read" has it as a constant.
Models counter() {
  const Tensor start = Tensor::of(DType::float32, {2}, {10, 20});
  GraphBuilder b;
  const auto x = b.input("x", floats({2}));
  Models models;
  models["add"] = {b.finish({b.op("aten::neg", {b.op("aten::add_", {b.input("total", floats({2})), x})})}),
                   {{"total", start}}};
  models["read"] = {b.finish({b.op("aten::mul", {b.weight("total", start), 2})})};
  return models;
}

std::vector<double> read(Module& module) { return values_of(module.call("read", {})[0]); }

TEST(Module, WhatOneEntryPointWritesAnotherReads) {
  Module module(counter(), kUncached);
  module.call("add", {counting({2})});
  EXPECT_EQ(read(module), (std::vector<double>{20, 42}));
  Module other = module.fork();
  std::thread thread([&] { other.call("add", {counting({2})}); });
  module.reset();
  thread.join();
  EXPECT_EQ(read(module), (std::vector<double>{20, 40}));
  EXPECT_EQ(read(other), (std::vector<double>{20, 44}));
  EXPECT_THAT([&] { module.call("sub", {}); }, FailsWith("no entry point 'sub'; it has 'add', 'read'"));
  EXPECT_THAT([&] { module.call("add", {}); }, FailsWith("takes 1 inputs, not 0"));
}

TEST(Module, SavesItsPresentState) {
  const Scratch scratch;
  Module module(counter(), kUncached);
  module.call("add", {counting({2})});
  module.save(scratch.path("m"));
  for (const bool mmap : {false, true}) {
    Module loaded(load_models(scratch.path("m"), {.mmap = mmap}), kUncached);
    loaded.call("add", {counting({2})});
    loaded.reset();
    EXPECT_EQ(read(loaded), (std::vector<double>{20, 42}));
  }
  EXPECT_THAT([&] { load_model(scratch.path("m")); }, FailsWith("add, read"));
  EXPECT_EQ(load_model(scratch.path("m"), {.entry = "read"}).graph.input_names(), std::vector<std::string>{"total"});
}

TEST(Module, ADamagedFileIsRefusedOrMeansTheSame) {
  const Scratch scratch;
  Module(counter(), kUncached).save(scratch.path("m"));
  const std::string whole = scratch.read("m");
  const std::string text = load_model(scratch.path("m"), {.entry = "add"}).graph.str();
  for (std::size_t k = 0; k < whole.size(); k += 3) {
    EXPECT_THROW(load_models(scratch.write("cut", whole.substr(0, k))), Error) << k;
    std::string changed = whole;
    changed[k] ^= 1;
    try {
      const Model model = load_model(scratch.write("changed", changed), {.entry = "add"});
      EXPECT_EQ(model.graph.str(), text) << k;
      EXPECT_EQ(values_of(model.state.at("total")), (std::vector<double>{10, 20})) << k;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("changed")) << k;
    }
  }
}

TEST(Module, EqualWeightsAreOnePackedCopyThatGoesWithItsLastUser) {
  std::weak_ptr<const Storage> memory;
  {
    Models models{{"one", layer(1, noise(DType::float32, {200, 128}))}};
    Models others{{"many", layer(Size::symbol("n"), noise(DType::float32, {200, 128}))}};
    link_models(models);
    link_models(others);
    const Tensor panels = models["one"].graph.weights({.max_elements = 0}).at("w");
    EXPECT_EQ(panels.sizes(), (Shape{13, 128, 16}));
    EXPECT_EQ(others["many"].graph.weights({.max_elements = 0}).at("w").data(), panels.data());
    for (const char* cpu : {"x86-64-v3", "x86-64-v4"}) {
      const std::string loops =
          show(others["many"].graph, ShowStage::loops, {}, Target::named("x86_64-linux-gnu", cpu));
      EXPECT_THAT(loops, testing::Not(testing::HasSubstr("setup:")));
    }
    memory = panels.storage();
  }
  EXPECT_TRUE(memory.expired());
}

TEST(Module, PackingChangesNoBitAndCanBeUndone) {
  for (const DType dtype : {DType::float32, DType::bfloat16, DType::float64}) {
    const Tensor weight = noise(dtype, {333, 100});
    Models models{{"", layer(Size::symbol("n"), weight)}};
    const CompiledGraph plain = compile(models[""].graph, kUncached);
    link_models(models);
    EXPECT_EQ(values_of(unpack_weights(models[""].graph).weights({.max_elements = 0}).at("w")), values_of(weight));
    Module module(std::move(models), kUncached);
    const std::vector<double> all = values_of(plain({noise(dtype, {9, 100}, 2)})[0]);
    for (const std::int64_t rows : {0, 1, 2, 3, 9}) {
      EXPECT_EQ(values_of(module.call("", {noise(dtype, {rows, 100}, 2)})[0]),
                std::vector(all.begin(), all.begin() + rows * 333));
    }
  }
}

}  // namespace
}  // namespace tenfuse::test
