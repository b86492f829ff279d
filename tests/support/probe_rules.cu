// The tests are compiled for the host, so their rules' device code is compiled here.
#include "attnpos/backend/cuda/kernels.hpp"
#include "attnpos/precompiled_rules.hpp"
#include "support/probe_rules.hpp"

namespace attnpos {

using Kind = detail::RuleInputKind;
ATTNPOS_RULE(template, Cuda<float>, testing::Fading, true, Kind::per_head);
ATTNPOS_RULE(template, Cuda<double>, testing::Fading, true, Kind::per_head);
ATTNPOS_RULE(template, Cuda<float>, testing::Everything, true, Kind::per_query, Kind::per_key,
             Kind::pair_product);
ATTNPOS_RULE(template, Cuda<double>, testing::Everything, true, Kind::per_query, Kind::per_key,
             Kind::pair_product);
ATTNPOS_TILES(template, , testing::Fading, true, Kind::per_head);
ATTNPOS_TILES(template, , testing::Everything, true, Kind::per_query, Kind::per_key, Kind::pair_product);

}  // namespace attnpos
