// Emits a GEMM of bytes. A task goes along the depth in chunks. It first stages a chunk of its strip: it decodes the
// words and their scales, and sums what flipping the left operand's sign bit will add. Then all its tiles use that.
//
//   y[m, n] = sum(b: s[m, b] * t[n, b] *     =>    parallel for block, panel:  for chunk:
//                 sum(k: x[m, b, k] * w[n, b, k]))   for b:  starts[b] = -128 * sum(k: w[n, b, k])
//                                                    for tile, b:
//                                                      sums = starts[b];  for k:  sums = dot(x + 128, w, sums)
//                                                      totals[tile] += float(sums) * (s * t)

#include "loops/blocked_sum.h"
#include "loops/dot.h"
#include "loops/transform.h"
#include "lower/schedule/gemm_tiles.h"

namespace tenfuse {
namespace {

class ByteGemmEmitter : GemmTiles {
 public:
  ByteGemmEmitter(Scheduler& scheduler, const Group& group) : GemmTiles(scheduler, group) {
    const Sizes words(operands_.inner_axes.begin(), operands_.inner_axes.end() - 1);
    if (bytes_.has_scales()) {
      steps_.assign(words.begin() + 1, words.end());
      chunks_ = tiles_of({words[0]}, std::max<std::int64_t>(own_.chunk_words / capacity_of(steps_), 1));
      blocks_ = chunks_.inner;
    } else {
      chunks_ = tiles_of(words, own_.chunk_words);
      steps_ = chunks_.inner;
    }
    if (op_ == Op::dot2) steps_.push_back(half_ = Size::symbol("half", 0, 2));
    chunks_.positions.emplace_back(operands_.inner_axes.back(), half_ * 2);
    left_ = arguments_.word_at(in_chunk(operands_.left));
  }

  Scheduled run() {
    totals_ = arguments_.local("totals", dtype_, {choice_.tiles_per_block * choice_.rows, choice_.lanes});
    const Stmt chunk = own_.stages ? multiply_staged() : make_for(tile_, make_loops(blocks_, multiply_nibbles()));
    const Stmt clear = rolled(over_rows(choice_.panel_width, [&](const Size& row, const Size& lane) {
      return make_store(totals_, total_at(row, lane), 0);
    }));
    const Stmt finish = finish_tile(totals_, tile_ * choice_.rows);
    return over_tasks(make_allocate(
        totals_, make_block({make_for(tile_, clear), make_loops(chunks_.outer, chunk), make_for(tile_, finish)})));
  }

 private:
  static Sizes capacities_of(const Sizes& vars) {
    Sizes capacities;
    for (const Size& var : vars) capacities.emplace_back(interval_of(var.end()).high);
    return capacities;
  }
  static std::int64_t capacity_of(const Sizes& vars) { return product(capacities_of(vars)).constant(); }
  static Size position_in(const Sizes& vars) { return ravel(vars, capacities_of(vars)); }

  Sizes total_at(const Size& row, const Size& lane) const { return {tile_ * choice_.rows + row, in_tile(lane)}; }
  Sizes block_at(const Size& lane) const { return {position_in(blocks_), in_tile(lane)}; }
  Sizes step_at(const Size& lane) const { return {position_in(blocks_), position_in(steps_), in_tile(lane)}; }
  Expr in_chunk(const Expr& operand) const { return substitute(operand, chunks_.positions); }

  Stmt over_lanes(const Size& width, const std::function<Stmt(const Size&)>& step) const {
    return over_parts(
        over_tile(1, choice_.panel_width, width, [&](const Size&, const Size& lane) { return step(lane); }));
  }

  Stmt over_steps(const Stmt& step) const {
    IterationDomain domain{steps_, step};
    collapse(domain);
    std::int64_t unrolled = 1;
    while (!domain.vars.empty() && is_at_most(domain.vars.back(), choice_.unrolled_steps / unrolled)) {
      unrolled *= std::max<std::int64_t>(domain.vars.back().end().constant(), 1);
      domain.body = make_for(domain.vars.back(), domain.body, LoopKind::unrolled);
      domain.vars.pop_back();
    }
    if (const std::int64_t more = choice_.unrolled_steps / unrolled; more > 1 && !domain.vars.empty()) {
      domain.body = split({domain.vars.back(), domain.body}, more, Tail::loop, LoopKind::unrolled).stmt;
      domain.vars.pop_back();
    }
    return make_loops(domain.vars, domain.body);
  }

  /// The right operand as the tile's instruction takes it.
  Expr decoded(const Size& lane) const {
    Expr word = in_lane(in_chunk(operands_.right), lane);
    if (bytes_.zero_point.defined()) {
      // With 128 added, no byte borrows from the next.
      const Expr zero_point = in_lane(in_chunk(bytes_.zero_point), lane);
      word = (word + (128 - zero_point) * repeated_byte(1)) ^ repeated_byte(128);
    }
    if (op_ != Op::dot2) return word;
    return (byte_of(word, half_ * 2) & 0xffff) | (byte_of(word, half_ * 2 + 1) << 16);
  }

  Stmt stage() {
    std::vector<Stmt> stmts;
    const Buffer excess = arguments_.local("excess", DType::int32, {choice_.lanes});
    if (staged_.defined() || starts_.defined()) {
      stmts.push_back(over_steps(over_lanes(width(), [&](const Size& lane) {
        const Expr word = decoded(lane);
        std::vector<Stmt> uses;
        if (staged_.defined()) uses.push_back(make_store(staged_, step_at(lane), word));
        if (starts_.defined())
          uses.push_back(
              make_store(excess, {in_tile(lane)}, dot(op_, repeated_byte(128), word, excess(in_tile(lane)))));
        return make_block(std::move(uses));
      })));
    }
    if (scales_.defined()) {
      stmts.push_back(over_lanes(width(), [&](const Size& lane) {
        return make_store(scales_, block_at(lane), in_lane(in_chunk(bytes_.right_scale), lane));
      }));
    }
    if (!starts_.defined()) return make_block(std::move(stmts));
    stmts.insert(stmts.begin(), over_lanes(choice_.panel_width,
                                           [&](const Size& lane) { return make_store(excess, {in_tile(lane)}, 0); }));
    stmts.push_back(over_lanes(choice_.panel_width, [&](const Size& lane) {
      return make_store(starts_, block_at(lane), negated_sum(op_, excess(in_tile(lane))));
    }));
    return make_allocate(excess, make_block(std::move(stmts)));
  }

  /// Staging would wait for memory, so the tiles of the chunk before each fetch a share of its lines.
  Stmt fetch_ahead() const {
    constexpr std::int64_t kMostLines = 16;
    constexpr std::int64_t kLeastDistance = 64;
    if (!choice_.prefetches) return make_block({});
    const Expr load = weight_load_of(in_lane(in_chunk(operands_.right), 0));
    Sizes vars = blocks_;
    vars.insert(vars.end(), steps_.begin(), steps_.end());
    const Size first = substitute(load->indices[0], zip(vars, Sizes(vars.size())));
    // A step of a panel is one line. Two steps share it where the words hold nibbles or are widened.
    const std::int64_t lines = capacity_of(steps_) / (bytes_.zero_point.defined() ? 2 : 1) / (op_ == Op::dot2 ? 2 : 1);
    const std::int64_t tiles = std::max<std::int64_t>(own_.fetching_tiles, 1);
    const Size line = Size::symbol("line", 0, std::min((lines + tiles - 1) / tiles, kMostLines));
    Size ahead = std::max(lines * capacity_of(blocks_), kLeastDistance) +
                 (tile_ * capacity_of(blocks_) + position_in(blocks_)) * line.end();
    if (parts_ > 1) {
      // Past its panel's end, a part goes on in the next strip.
      const Size within =
          (first - substitute(first, zip(chunks_.outer, Sizes(chunks_.outer.size())))) / choice_.panel_width;
      const Size panel = (substitute(first, {{part_, 1}}) - substitute(first, {{part_, 0}})) / choice_.panel_width;
      if (provably_lt(0, panel)) ahead = ahead + (within + ahead) / panel * panel * (parts_ - 1);
    }
    ahead = ahead + line;
    return over_parts(
        make_for(line, make_stmt({Prefetch{load->buffer, first + ahead * choice_.panel_width}}), LoopKind::unrolled));
  }

  /// `sum` is a block's exact sum, as an int32 or a float.
  Stmt add_block(const Size& row, const Size& lane, const Expr& sum, const Expr& right_scale) const {
    const Expr before = totals_.at(total_at(row, lane));
    if (!bytes_.has_scales()) return make_store(totals_, total_at(row, lane), before + sum);
    const Expr scale = in_row(in_chunk(bytes_.left_scale), row) * right_scale;
    return make_store(totals_, total_at(row, lane), fma(cast(DType::float32, sum), scale, before));
  }

  /// One tile's products with one block, from `start`.
  Stmt multiply(const Buffer& sums, const std::function<Expr(const Size& lane)>& start,
                const std::function<Expr(const Size& row, const Size& lane, const Expr& sum)>& step,
                const Stmt& beside) const {
    const Stmt starts = over_rows(choice_.panel_width, [&](const Size& row, const Size& lane) {
      return make_store(sums, {row, in_tile(lane)}, start(lane));
    });
    const Stmt products = over_rows(width(), [&](const Size& row, const Size& lane) {
      return make_store(sums, {row, in_tile(lane)}, step(row, lane, sums(row, in_tile(lane))));
    });
    return make_block({fetch_ahead(), starts, over_steps(make_block({beside, products}))});
  }

  Stmt multiply_staged() {
    const Size blocks = capacity_of(blocks_);
    if (decoded(lane_)->op != Op::load)
      staged_ = arguments_.local("staged", DType::int32, {blocks, capacity_of(steps_), choice_.lanes});
    if (gemm_.is_left_flipped) starts_ = arguments_.local("starts", DType::int32, {blocks, choice_.lanes});
    if (bytes_.has_scales()) scales_ = arguments_.local("scales", DType::float32, {blocks, choice_.lanes});

    const Buffer sums = new_sums();
    const auto start = [&](const Size& lane) { return starts_.defined() ? starts_.at(block_at(lane)) : Expr(0); };
    const auto step = [&](const Size& row, const Size& lane, const Expr& sum) {
      return dot(op_, in_row(left_, row), staged_.defined() ? staged_.at(step_at(lane)) : decoded(lane), sum);
    };
    const Stmt keep = over_rows(width(), [&](const Size& row, const Size& lane) {
      return add_block(row, lane, total_of(op_, sums(row, in_tile(lane))),
                       scales_.defined() ? scales_.at(block_at(lane)) : Expr());
    });
    const Stmt block = make_allocate(sums, make_block({multiply(sums, start, step, make_block({})), keep}));
    Stmt chunk = make_block({make_loops(blocks_, stage()), make_for(tile_, make_loops(blocks_, block))});
    for (const Buffer& local : {staged_, starts_, scales_}) {
      if (local.defined()) chunk = make_allocate(local, chunk);
    }
    return chunk;
  }

  /// For one row. The nibbles are the unsigned operand, and their zero point times the row's sum is taken off after.
  Stmt multiply_nibbles() {
    const Expr left = in_row(gemm_.is_left_flipped ? left_ ^ repeated_byte(128) : left_, 0);
    const Buffer sums = new_sums();
    // All its lanes are equal, since no target has these instructions for scalars.
    const int lanes = scheduler_.target().lanes();
    const Buffer row_sum = arguments_.local("row_sum", sum_dtype_of(op_), {lanes});
    const auto assign = [&](const std::function<Expr(const Size&)>& value) {
      return over_tile(1, lanes, lanes,
                       [&](const Size&, const Size& lane) { return make_store(row_sum, {lane}, value(lane)); });
    };
    const auto zero = [](const Size&) { return Expr(0); };
    const auto step = [&](const Size&, const Size& lane, const Expr& sum) {
      return dot(op_, in_lane(in_chunk(operands_.right), lane), left, sum);
    };
    const Stmt add_left = assign([&](const Size& lane) { return dot(op_, repeated_byte(1), left, row_sum(lane)); });
    const Stmt fold = assign([&](const Size& lane) { return cast(row_sum.dtype(), total_of(op_, row_sum(lane))); });
    const Stmt keep = over_rows(width(), [&](const Size& row, const Size& lane) {
      const auto exactly = [](const Expr& integer) { return cast(DType::float32, integer); };
      const Expr sum = fma(-exactly(in_lane(in_chunk(bytes_.zero_point), lane)),
                           exactly(cast(DType::int32, row_sum(0))), exactly(total_of(op_, sums(row, in_tile(lane)))));
      return add_block(row, lane, sum, in_lane(in_chunk(bytes_.right_scale), lane));
    });
    return make_allocate(
        sums, make_allocate(row_sum, make_block({assign(zero), multiply(sums, zero, step, add_left), fold, keep})));
  }

  Buffer new_sums() { return arguments_.tile("sums", sum_dtype_of(op_), {choice_.rows, choice_.lanes}); }

  const ByteProducts& bytes_ = *operands_.bytes;
  const ByteChoice& own_ = *choice_.bytes;
  Op op_ = own_.op;
  Tiles chunks_;
  /// The variables within a chunk: over its blocks, and over the steps that one register tile sums.
  Sizes blocks_;
  Sizes steps_;
  /// Which two bytes of a word a widened step takes; or 0.
  Size half_;
  Expr left_;
  Buffer totals_;
  /// Each is defined only where it is needed.
  Buffer staged_;
  Buffer starts_;
  Buffer scales_;
};

}  // namespace

Scheduled schedule_byte_gemm(Scheduler& scheduler, const Group& group) {
  return ByteGemmEmitter(scheduler, group).run();
}

}  // namespace tenfuse
