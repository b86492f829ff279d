#pragma once

// Files. These headers belong to the CMake target attnpos::io, and need nlohmann/json and POSIX.
// attnpos/io/tokenizer.hpp also needs PCRE2, so it is included by itself.
#include "attnpos/io/checkpoint.hpp"
#include "attnpos/io/generation_config.hpp"
#include "attnpos/io/gpt2.hpp"
#include "attnpos/io/llama.hpp"
#include "attnpos/io/metrics_log.hpp"
#include "attnpos/io/resume.hpp"
#include "attnpos/io/safetensors.hpp"
