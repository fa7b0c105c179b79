// Writes random graphs for test/python/test_generated_graphs.py, which runs their nodes in PyTorch.

#include <CLI/CLI.hpp>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>

#include "ops/table.h"
#include "support/random_graph.h"
#include "tenfuse/io.h"

namespace tenfuse::test {
namespace {

using Json = nlohmann::json;

Json json_of(const RandomGraph& graph, const ops::Value& argument) {
  if (argument.is_none()) return nullptr;
  if (const auto* flag = argument.as<bool>()) return *flag;
  if (const auto* size = argument.as<Size>()) return graph.shape_of({*size})[0];
  if (const auto* number = argument.as<double>()) return *number;
  if (const auto* text = argument.as<std::string>()) return *text;
  const auto* list = argument.as<ops::Values>();
  if (list == nullptr) return {{"variable", variables_in(argument)[0]}};
  Json items = Json::array();
  for (const ops::Value& item : *list) items.push_back(json_of(graph, item));
  return items;
}

Json json_of(const RandomGraph& graph, const RandomGraph::Node& node) {
  Json arguments = Json::array();
  for (std::size_t k = 0; k < node.arguments.size(); ++k) {
    const ops::Parameter& parameter = node.schema->parameters[k];
    arguments.push_back({{"name", parameter.name},
                         {"by_keyword", parameter.keyword_only},
                         {"value", json_of(graph, node.arguments[k])}});
  }
  const auto is_quantized = [&](int result) { return graph.variables[result].type.quantization.has_value(); };
  return {{"kind", node.kind},
          {"arguments", arguments},
          {"results", node.results},
          {"may_alias", ops::traits_of({}, node.kind).view || ops::pure_twin({}, node.kind)},
          {"is_quantized", std::ranges::any_of(node.results, is_quantized)}};
}

/// STEM.ir is the graph, STEM.json describes it, and STEM.safetensors holds each variable that no node computes.
void write(const RandomGraph& graph, const std::string& stem) {
  Json description = {{"text", graph.graph_with_every_result().str()},
                      {"inputs", graph.inputs()},
                      {"outputs", graph.outputs},
                      {"symbols", Json::array()}};
  for (const auto& [symbol, value] : graph.sizes) description["symbols"].push_back(value.constant());
  for (const RandomGraph::Node& node : graph.nodes) description["nodes"].push_back(json_of(graph, node));
  NamedTensors memory;
  for (int k = 0; k < std::ssize(graph.variables); ++k) {
    if (graph.variables[k].source == RandomGraph::Source::node) continue;
    const Tensor tensor = graph.tensor_for(k);
    const auto span = static_cast<std::int64_t>(tensor.span_bytes() / size_of(tensor.dtype()));
    memory.emplace(std::to_string(k), Tensor(tensor.data(), tensor.dtype(), {span}, {}, tensor.storage()));
    Json& given = description["given"][std::to_string(k)];
    given = {{"sizes", tensor.sizes()},
             {"strides", tensor.strides()},
             {"is_number", graph.variables[k].source == RandomGraph::Source::number}};
    if (const auto& quantization = tensor.quantization()) {
      given["quantization"] = {quantization->scale, quantization->zero_point};
    }
  }
  std::ofstream(stem + ".json") << description;
  save_graph(stem + ".ir", graph.graph());
  save_tensors(stem + ".safetensors", memory);
}

}  // namespace
}  // namespace tenfuse::test

int main(int argc, char** argv) {
  std::uint64_t first = 1;
  std::uint64_t count = 1;
  std::filesystem::path directory;
  std::string favourite;
  CLI::App app("Writes random graphs, each under its seed");
  app.add_option("--seed", first, "The first graph's seed")->capture_default_str();
  app.add_option("--count", count, "How many graphs")->capture_default_str();
  app.add_option("DIRECTORY", directory, "Where they go")->required()->check(CLI::ExistingDirectory);
  app.add_option("--op", favourite, "An op to favour, such as aten::gelu")
      ->check(CLI::IsMember(tenfuse::test::tensor_ops()).description(""));
  CLI11_PARSE(app, argc, argv);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    tenfuse::test::write(tenfuse::test::random_graph(seed, favourite), directory / std::to_string(seed));
  }
}
