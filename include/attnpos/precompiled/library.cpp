// With ATTNPOS_LIBRARY_OF, these headers compile the tape, the operations, the heads and the optimiser.
#include "attnpos/models/stack.hpp"
#include "attnpos/train/trainer.hpp"
