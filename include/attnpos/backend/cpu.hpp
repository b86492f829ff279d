#pragma once

#include "attnpos/backend/cpu/kernels.hpp"
