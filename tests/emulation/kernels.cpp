#include "attnpos/precompiled/kernels.cu"  // NOLINT(bugprone-suspicious-include): the same kernels under another compiler
