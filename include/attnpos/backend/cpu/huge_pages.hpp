#pragma once

#include <cstddef>
#include <memory>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace attnpos::detail::cpu {

/// With small pages, each row of a wide matrix costs an address translation. Only the huge pages that lie
/// wholly within the block are asked for, and a refusal does no harm.
inline void ask_for_huge_pages([[maybe_unused]] void* address, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t page = std::size_t{1} << 21;
  if (std::align(page, page, address, bytes) != nullptr)
    ::madvise(address, bytes / page * page, MADV_HUGEPAGE);
#endif
}

}  // namespace attnpos::detail::cpu
