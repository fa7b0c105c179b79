#pragma once

#include "loops/definition.h"

namespace tenfuse::ops {

/// A definition with the same bits. A sum of products becomes a contraction, which gets a register tile; integers,
/// which do not round, are reduced in lanes; and a small window that has edges is written out.
Definition in_fastest_form(Definition definition);

}  // namespace tenfuse::ops
