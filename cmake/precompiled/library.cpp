#include "library.hpp"

namespace attnpos {
ATTNPOS_LIBRARY(template, ATTNPOS_BACKEND<ATTNPOS_SCALAR>);
}
