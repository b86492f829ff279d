#pragma once

// The kernels, for the instruction set of the file that includes them.

#include "attnpos/backend/cpu/copies.hpp"
#include "attnpos/backend/cpu/layer_norm.hpp"
#include "attnpos/backend/cpu/product.hpp"
#include "attnpos/backend/cpu/reductions.hpp"
