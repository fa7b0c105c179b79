#pragma once

#include "tenfuse/compile.h"

namespace tenfuse {

/// Shows the stage of a long compile on one line of stderr, which the next output overwrites, and which is erased with
/// the handler's last copy. A compile that ends within `quiet_seconds` shows nothing. Null unless stderr is a terminal.
TENFUSE_API ProgressHandler terminal_progress(double quiet_seconds = 0.2);

/// Erases that line. Call it before printing anything else.
TENFUSE_API void end_progress();

}  // namespace tenfuse
