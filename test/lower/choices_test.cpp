// The schedules' choices, with no loop emitted.

#include <gtest/gtest.h>

#include "loops/online_softmax.h"
#include "lower/cost.h"
#include "lower/plan.h"
#include "lower/schedule/attention_choice.h"

namespace tenfuse {
namespace {

using Packing = GemmChoice::Packing;

const Target kAvx2{.instruction_set = InstructionSet::avx2};
const Target kAvx512{.instruction_set = InstructionSet::avx512};
const Target kNeon{.instruction_set = InstructionSet::neon};
const std::vector<std::int64_t> kSizes{1, 2, 3, 5, 6, 7, 13, 64, 100, 768, 5000};

GemmShape layer(const Size& rows, const Size& columns, const Size& depth) {
  return {.rows = rows, .columns = columns, .depth = depth, .is_constant = true};
}

TEST(GemmChoice, ALargeLayerFillsTheRegisters) {
  const GemmChoice choice = choose_gemm(layer(256, 3072, 768), kAvx2);
  EXPECT_EQ(std::tie(choice.rows, choice.lanes, choice.packing, choice.tiles_per_block),
            std::tuple(6, 16, Packing::whole, 11));
  EXPECT_TRUE(choice.prefetches);
  EXPECT_TRUE(may_use_threads(choice.work));
  EXPECT_EQ(choose_gemm(layer(256, 3072, 768), kAvx512).lanes, 64);
  EXPECT_EQ(choose_gemm({.rows = 256, .columns = 3072, .depth = 768, .dtype = DType::float64}, kAvx2).lanes, 8);
}

TEST(GemmChoice, ATileFitsALayersColumns) {
  const auto tile = [](const Size& rows, int columns, const Target& target) {
    const GemmChoice choice = choose_gemm(layer(rows, columns, 64), target);
    return std::pair(choice.rows, choice.lanes);
  };
  EXPECT_EQ(tile(3136, 96, kAvx512), std::pair(8, 48));
  EXPECT_EQ(tile(3136, 16, kAvx512), std::pair(8, 16));
  EXPECT_EQ(tile(Size::symbol("n"), 144, kAvx512), std::pair(6, 48));
  EXPECT_EQ(tile(3136, 96, kAvx2), std::pair(6, 16));
}

TEST(GemmChoice, OneRowKeepsEightSumsInFlight) {
  for (const Target& target : {kAvx2, kAvx512, kNeon}) {
    const GemmChoice choice = choose_gemm(layer(1, 2048, 512), target);
    EXPECT_EQ(choice.rows * choice.lanes, 8 * target.lanes());
  }
}

TEST(GemmChoice, AnInputIsPackedOnlyIfItIsReused) {
  EXPECT_EQ(choose_gemm({4, 512, 512}, kAvx2).packing, Packing::none);
  EXPECT_EQ(choose_gemm({64, 512, 512}, kAvx2).packing, Packing::panel);
  EXPECT_EQ(choose_gemm({512, 512, 64}, kAvx2).packing, Packing::panel);
  EXPECT_EQ(choose_gemm({512, 512, 512}, kAvx2).packing, Packing::whole);
  EXPECT_EQ(choose_gemm({512, 512, 50'000}, kAvx2).packing, Packing::whole);
  EXPECT_EQ(choose_gemm({512, 512, Size::symbol("k")}, kAvx2).packing, Packing::whole);
}

TEST(GemmChoice, AConvolutionWithOnePanelSharesOutItsPixels) {
  const GemmChoice choice = choose_gemm(layer(14 * 14, 64, 3 * 3 * 64), kAvx512);
  EXPECT_GE(ceil_div(ceil_div(14 * 14, choice.rows), choice.tiles_per_block).constant(), 4);
  EXPECT_FALSE(choice.prefetches);
}

TEST(GemmChoice, EveryTileFitsItsTarget) {
  for (const Target& target : {kAvx2, kAvx512, kNeon}) {
    for (const std::int64_t rows : kSizes) {
      for (const std::int64_t columns : kSizes) {
        for (const bool is_constant : {false, true}) {
          const GemmChoice choice = choose_gemm({rows, columns, 1000, 1, DType::float32, is_constant}, target);
          const int vectors = choice.lanes / target.lanes();
          EXPECT_LE(choice.rows, rows);
          EXPECT_LT(choice.rows * vectors + (choice.rows > 1 ? vectors : 0), target.vector_registers());
          EXPECT_TRUE(choice.packing != Packing::panel || 4'000 * choice.lanes <= kStackBytes);
        }
      }
    }
  }
}

TEST(GemmChoice, AWeightsPanelsServeEveryTargetAndCountOfRows) {
  const GemmShape any = layer(Size::symbol("n"), 3072, 768);
  for (const Target& target : {kAvx2, kAvx512, kNeon}) {
    const GemmChoice few = choose_gemm_for_few_rows(any, target).value_or(GemmChoice());
    EXPECT_EQ(std::tuple(few.rows, few.lanes / target.lanes(), few.panel_width), std::tuple(1, 8, 16));
    EXPECT_EQ(choose_gemm(any, target).panel_width, 16);
    EXPECT_FALSE(choose_gemm_for_few_rows(layer(Size::symbol("n") * 49, 3072, 768), target));
  }
}

TEST(AttentionChoice, FewQueriesGoOneByOne) {
  EXPECT_EQ(choose_attention({3, 1024, 64, 64}, kAvx2).lanes, 1);
  EXPECT_EQ(choose_attention({4, 1024, 64, 64}, kAvx2).lanes, 4);
  EXPECT_EQ(choose_attention({512, 512, 64, 64}, kAvx2).lanes, 16);
}

TEST(AttentionChoice, ATasksQueriesShareTheirLastCausalKeyAndFitTheStack) {
  for (const Target& target : {kAvx2, kAvx512, kNeon}) {
    for (const std::int64_t head : {8, 64, 256, 512, 100'000}) {
      const AttentionChoice choice = choose_attention({Size::symbol("n"), Size::symbol("n"), head, head}, target);
      EXPECT_EQ(kCausalStep % choice.lanes, 0);
      EXPECT_LE((choice.depth + 2 * choice.channels + kKeyBlock) * choice.lanes * 4, kStackBytes);
    }
  }
}

}  // namespace
}  // namespace tenfuse
