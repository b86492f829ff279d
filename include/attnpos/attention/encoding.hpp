#pragma once

// All that the header of a position encoding needs.
#include "attnpos/attention/policy.hpp"
#include "attnpos/ops/ops.hpp"
