#pragma once

// Statements of the loop IR: an immutable tree. A store's value and indices are evaluated before it writes.

#include <memory>
#include <variant>

#include "loops/expr_node.h"
#include "tenfuse/compute.h"

namespace tenfuse {

struct StmtNode;
using Stmt = std::shared_ptr<const StmtNode>;

struct Store {
  Buffer buffer;
  Sizes indices;
  Expr value;
  /// A hint, in the kernel's symbols: the bytes that the kernel moves. If they are too many to cache, aligned vectors
  /// go straight to memory.
  Size traffic;
};

/// The traffic from which stores bypass the cache: most of a 32 MB last level.
inline constexpr std::int64_t kStreamingBytes = 28 << 20;

/// A loop's kind never changes its result: it promises that running it that way is safe.
enum class LoopKind : std::uint8_t {
  serial,
  /// The extent is a constant, or at most `lanes`.
  unrolled,
  /// The iterations run in lockstep as the lanes of vectors, inner loops and allocations included. There are at most
  /// `lanes` of them; with fewer, the rest are masked.
  vector,
  /// The iterations may run on different threads. Only a kernel's outermost loop does.
  parallel,
};

/// Runs `body` for each value in the range of the symbol `var`; for none where its end is not past its begin.
struct For {
  Size var;
  Stmt body;
  LoopKind kind = LoopKind::serial;
  int lanes = 1;

  Size extent() const { return var.end() - var.begin(); }
};

struct Block {
  std::vector<Stmt> stmts;
};

struct If {
  Expr condition;
  Stmt body;
};

/// Gives `buffer`, of constant size, fresh stack memory for the length of `body`.
struct Allocate {
  Buffer buffer;
  Stmt body;
};

/// Calls a user's routine, which writes `buffers[0]` and reads the others.
struct Call {
  ExternalRoutine routine;
  std::vector<Buffer> buffers;
  Sizes sizes;
};

/// A line of the cache, which is what one hint fetches.
inline constexpr int kLineBytes = 64;

/// A hint that this element of a one-dimensional argument is read soon. It may lie outside the buffer.
struct Prefetch {
  Buffer buffer;
  Size index;
  /// It goes into the first-level cache, and not only the second.
  bool is_near = false;
};

struct StmtNode {
  std::variant<Store, For, Block, If, Allocate, Call, Prefetch> form;
};

/// The statement as a `Form`, or null.
template <typename Form>
const Form* as(const Stmt& stmt) {
  return std::get_if<Form>(&stmt->form);
}

Stmt make_stmt(StmtNode node);
Stmt make_store(Buffer buffer, Sizes indices, Expr value);
Stmt make_for(Size var, Stmt body, LoopKind kind = LoopKind::serial, int lanes = 1);
/// Serial loops, the first outermost.
Stmt make_loops(const Sizes& vars, Stmt body);
/// Splices nested blocks; one statement stands for itself.
Stmt make_block(std::vector<Stmt> stmts);
Stmt make_if(Expr condition, Stmt body);
Stmt make_allocate(Buffer buffer, Stmt body);

bool is_empty(const Stmt& stmt);
/// A block's statements, or else the statement alone.
std::vector<Stmt> statements_of(const Stmt& stmt);

/// One unit of compiled code. Its machine code has the signature `KernelFunction`.
struct Kernel {
  std::string name;
  /// The buffers that the caller passes; no two that are written overlap another. A table takes one place for each
  /// of its members. Any other buffer in `body` is allocated there, or is a small constant that goes into the code.
  std::vector<Buffer> buffers;
  /// The symbols whose values the caller passes.
  Sizes symbols;
  Stmt body;
  /// A hint, in `symbols`: where it is odd, a call takes its tasks from the last to the first.
  Size turn;
};

/// Where the body is a parallel loop, runs its iterations from `begin` to `end`; otherwise ignores both. Returns 0,
/// or one more than the position in `failures_of` of a check that failed.
using KernelFunction = std::int32_t (*)(void* const* buffers, const std::int64_t* symbols, std::int64_t begin,
                                        std::int64_t end);

/// A symbol that any kernel may use: its `begin`, or 0 without a parallel loop. No two calls that run at once have the
/// same.
inline Size first_task() { return Size::symbol("task.first"); }

/// Throws `Error` if the routine has only a symbol.
ExternalFunction address_of(const ExternalRoutine& routine);

/// The iterations of the kernel's parallel loop, or 1.
Size tasks_of(const Kernel& kernel);

/// The distinct messages of the kernel's `checked` values, in sorted order.
std::vector<std::string> failures_of(const Kernel& kernel);

}  // namespace tenfuse
