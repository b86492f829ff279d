#pragma once

// Files. These headers belong to the CMake target attnpos::io, and need nlohmann/json and POSIX.
#include "attnpos/io/checkpoint.hpp"
#include "attnpos/io/metrics_log.hpp"
#include "attnpos/io/safetensors.hpp"
