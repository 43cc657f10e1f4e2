#pragma once

#include "tfkiln/engine.h"

namespace tfkiln::cli {

/// Draws on stderr once a compile has gone on for half a second. Empty if stderr is not a terminal.
Progress terminal_progress_bar();

}  // namespace tfkiln::cli
