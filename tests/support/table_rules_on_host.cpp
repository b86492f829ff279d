#include "table_rules.cu"  // NOLINT(bugprone-suspicious-include): the same rules under another compiler
