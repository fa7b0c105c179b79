// Writes a valid input for each fuzzer into FOLDER/TARGET/.

#include <filesystem>

#include "io/pt2_archive.h"
#include "io/write_files.h"
#include "tenfuse/io.h"

int main(int argc, char** argv) {
  using namespace tenfuse;
  using namespace tenfuse::test;
  if (argc != 2) return 2;
  const auto seed_for = [&](const char* target) {
    const auto folder = std::filesystem::path(argv[1]) / target;
    std::filesystem::create_directories(folder);
    return (folder / "seed").string();
  };

  Pt2Archive archive{
      {node("aten.unsqueeze.default", {{"self", tensor("b")}, {"dim", integer(0)}}, "v"),
       node("aten.add_.Tensor", {{"self", tensor("v")}, {"other", tagged("as_float", "0.5")}}, "w"),
       node("aten.cat.default", {{"tensors", tagged("as_tensors", array({named("x"), named("b")}))}}, "y")}};
  archive.x = meta(R"json({"as_expr":{"expr_str":"Add(Symbol('s1'), Integer(1))","hint":{"as_int":3}}})json");
  archive.ranges = R"({"s1":{"min_val":2,"max_val":50}})";
  archive.guards = {"not (max(L['x'].size()[0] // 2, -1) ** 2 >= 1.5 or math.floor(L['x'].size()[0] / 3) != 1)"};
  const auto entries = archive.entries();
  const std::string zip = zip_of(entries);
  io::write_files(
      {{seed_for("pt2"), {zip}},
       {seed_for("pt2_json"),
        {entries.at("net/models/model.json"), "\n", entries.at("net/data/weights/model_weights_config.json")}}});
  io::write_files({{seed_for("pickle"), {subclass_pickle()}}});
  save_graph(seed_for("ir_text"), load_graph(seed_for("pt2")));
  GraphBuilder b;
  const Graph weighted =
      b.finish({b.weight("w", Tensor::of(DType::int8, {5, 13}, std::vector(65, 1.0)).quantized({0.5, 1}))});
  save_models(seed_for("module"), {{"a", load_model(seed_for("pt2"))}, {"b", {weighted}}});
  for (const char* extension : {".npy", ".npz"})
    save_tensors(seed_for("safetensors") + extension, {{"x", Tensor::of(DType::int16, {2, 1}, {1, 2})}});
  save_tensors(seed_for("safetensors"), {{"x", Tensor::of(DType::float16, {2, 1}, {1, 2})},
                                         {"q", Tensor::of(DType::int8, {1}, {3}).quantized({0.5, 1})}});
}
