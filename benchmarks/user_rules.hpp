#pragma once

#include "attnpos/attention/any_encoding.hpp"
#include "support/backend.hpp"

namespace attnpos::benchmarks {

// Encodings written as a user would. Their rules are compiled in a file of their own, with the kernels'
// flags.
AnyEncoding<examples::Backend> soft_cap_as_a_rule();
AnyEncoding<examples::Backend> fading_as_a_rule();
AnyEncoding<examples::Backend> cope_as_a_rule();
AnyEncoding<examples::Backend> bias_as_a_rule();

}  // namespace attnpos::benchmarks
