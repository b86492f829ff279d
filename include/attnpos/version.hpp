#pragma once

// CMake reads the project's version from these three lines.
#define ATTNPOS_VERSION_MAJOR 0
#define ATTNPOS_VERSION_MINOR 2
#define ATTNPOS_VERSION_PATCH 0

/// For `#if`: 1.2.3 is 10203.
#define ATTNPOS_VERSION (ATTNPOS_VERSION_MAJOR * 10000 + ATTNPOS_VERSION_MINOR * 100 + ATTNPOS_VERSION_PATCH)
