#include "attnpos/precompiled/tiles.cu"  // NOLINT(bugprone-suspicious-include): the same kernels under another compiler
