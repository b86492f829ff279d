#pragma once

#include <cstdint>

namespace attnpos::examples {

/// Folds `values`, numbers or letters, into `fingerprint` (FNV-1a).
template <class Values>
void add_to_fingerprint(std::uint64_t& fingerprint, const Values& values) {
  for (const auto value : values)
    fingerprint = (fingerprint ^ static_cast<std::uint64_t>(value)) * 0x100000001b3;
}

}  // namespace attnpos::examples
