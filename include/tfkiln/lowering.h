#pragma once

// Adding an op of your own: see docs/custom-ops.md. Link `tfkiln::lowering`, which has these headers.

#include "ir/builder.h"
#include "lower/op.h"
