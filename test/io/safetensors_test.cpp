#include "io/json.h"
#include "io/memory_cap.h"
#include "io/scratch.h"
#include "io/tensor_files.h"
#include "io/zip.h"
#include "tenfuse/io.h"

namespace tenfuse::io {
namespace {

using test::FailsWith;

NamedTensors read(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  return read_tensors(file_of("f", std::string(reinterpret_cast<const char*>(&length), 8) + header + data));
}

std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"x":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + offsets + "]}}";
}

std::string header_of(std::size_t count, std::string_view value) {
  std::string header = R"({"x":[)";
  for (std::size_t i = 0; i < count; ++i) (header += value) += ',';
  return header + "0]}";
}

TEST(Safetensors, EveryDtypeAndShapeComesBack) {
  NamedTensors tensors;
  for (int code = 0; code <= static_cast<int>(DType::float64); ++code) {
    const auto dtype = static_cast<DType>(code);
    tensors[std::string(name_of(dtype))] = Tensor::of(dtype, {3}, {1, 0, 7});
  }
  tensors["scalar \"quoted\""] = Tensor::of(DType::float64, {}, {0.1});
  tensors["empty"] = Tensor::empty(DType::float32, {2, 0});
  tensors["quantized"] = Tensor::of(DType::uint8, {2}, {3, 200}).quantized({0.1, 128});
  const test::Scratch scratch;
  save_tensors(scratch.path("t"), tensors);

  const NamedTensors loaded = load_tensors(scratch.path("t"));
  ASSERT_EQ(loaded.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(loaded.at(name).type(), tensor.type()) << name;
    for (int i = 0; i < tensor.numel(); ++i) EXPECT_EQ(loaded.at(name).at(i), tensor.at(i)) << name;
  }
}

TEST(Safetensors, AStridedTensorIsSavedByValue) {
  const Tensor rows = Tensor::of(DType::int32, {2, 3}, {0, 1, 2, 3, 4, 5});
  const test::Scratch scratch;
  save_tensors(scratch.path("t"), {{"t", Tensor(rows.data(), DType::int32, {3, 2}, {1, 3})}});
  const Tensor loaded = load_tensors(scratch.path("t")).at("t");
  EXPECT_THAT(std::vector(loaded.data_as<int>(), loaded.data_as<int>() + 6), testing::ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST(Safetensors, MisalignedDataIsCopied) {
  for (std::string header = entry("I32", "1", "0,4"); header.size() < 60; header += ' ') {
    const Tensor x = read(header, std::string("\5\1\0\0", 4)).at("x");
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(x.data()) % 4, 0U);
    EXPECT_EQ(x.at(0), 261);
  }
}

TEST(Safetensors, AnyByteButZeroIsTrue) {
  const Tensor x = read(entry("BOOL", "3", "0,3"), std::string("\0\2\xff", 3)).at("x");
  EXPECT_EQ(std::string(static_cast<const char*>(x.data()), 3), std::string("\0\1\1", 3));
}

TEST(Safetensors, DamageIsNamed) {
  const auto reading = [](const std::string& header) { return [=] { read(header, "12345678"); }; };
  EXPECT_THAT(reading(entry("F32", "3", "0,12")), FailsWith("f: damaged or cut short: 'x' is at bytes 0 to 12 of 8"));
  EXPECT_THAT(reading(entry("F32", "3", "0,8")), FailsWith("'x' is float32[3], but has only 8 bytes"));
  EXPECT_THAT(reading(entry("F32", "1", "0,8")), FailsWith("'x' is float32[1], but has 8 bytes"));
  EXPECT_THAT(reading(entry("F32", "-2", "0,8")), FailsWith("has the sizes [-2]"));
  EXPECT_THAT(reading(entry("F32", "0,4294967296,4294967296", "0,0")), FailsWith("the limit is"));
  EXPECT_THAT(reading(entry("F32", "1.5", "0,8")), FailsWith("expected a 64-bit integer in 'shape'"));
  EXPECT_THAT(reading(entry("C64", "1", "0,8")), FailsWith("has the dtype C64"));
  EXPECT_THAT(reading("{\"x\":"), FailsWith("the header is not JSON"));
  EXPECT_THAT(reading("{\"x\":" + std::string(100000, '[')), FailsWith("nested more than"));
  EXPECT_THAT(reading(header_of(kMaxJsonValues, "0")), FailsWith("more than 5000000 values"));
  EXPECT_THAT(reading(entry("F32", "2", "0,8") + " {}"), FailsWith("expected end of input"));
  ZipWriter pickles;
  pickles.add("model/data.pkl", {"pickles"});
  EXPECT_THAT([&] { read_tensors(file_of("f", pickles.finish())); }, FailsWith("as torch.save writes"));
  EXPECT_THAT([] { read_tensors(file_of("f", "")); }, FailsWith("not a safetensors file"));
}

TEST(Safetensors, RunningOutOfMemoryInTheHeaderThrows) {
  if (!test::kCanCapMemory) GTEST_SKIP();
  // A fork would inherit the memory that earlier tests have freed.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const std::string header = header_of(2'000'000, "{}");
  const auto read_with_little_memory = [&] {
    test::cap_memory(80);
    try {
      read(header, "");
    } catch (const std::bad_alloc&) {
      std::_Exit(3);
    }
  };
  EXPECT_EXIT(read_with_little_memory(), testing::ExitedWithCode(3), "");
}

}  // namespace
}  // namespace tenfuse::io
