#pragma once

#include <map>
#include <string>
#include <vector>

// What host_forms.cpp, which includes no Eigen, gives its test.
namespace attnpos::testing {

/// By name, each with a row for each token, or as the policy type has its parameter.
using NamedNumbers = std::map<std::string, std::vector<double>>;

inline constexpr int host_batch = 2, host_heads = 2, host_size = 4, host_width = host_heads * host_size;
inline constexpr int host_grid_rows = 7, host_grid_cols = 10,
                     host_tokens = host_grid_rows * host_grid_cols + 1;

/// `given` has q, k, v, x, the output's gradient dy, and the parameters. The result has y, and the gradients.
NamedNumbers run_as_a_host(const std::string& encoding, const NamedNumbers& given);

}  // namespace attnpos::testing
