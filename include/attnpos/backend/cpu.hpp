#pragma once

#include "attnpos/backend/cpu/declaration.hpp"
#include "attnpos/backend/cpu/rule_sweep.hpp"

// With ATTNPOS_PRECOMPILED, one source file includes the kernels and instantiates them for all the others.
#ifndef ATTNPOS_PRECOMPILED
#include "attnpos/backend/cpu/kernels.hpp"
#endif
