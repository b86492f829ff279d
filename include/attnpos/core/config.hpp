#pragma once

#include <vector>

#include "attnpos/core/index.hpp"
#include "attnpos/version.hpp"

namespace attnpos {
using Indices = std::vector<Index>;
}
