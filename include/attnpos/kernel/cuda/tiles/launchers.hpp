#pragma once

#include "attnpos/kernel/cuda/device.hpp"
#include "attnpos/kernel/cuda/engine.hpp"
#include "attnpos/kernel/cuda/tiles/backward.hpp"
#include "attnpos/kernel/cuda/tiles/curves.hpp"
#include "attnpos/kernel/cuda/tiles/forward.hpp"
#include "attnpos/kernel/cuda/tiles/prove.hpp"

// The head sizes that get a tile kernel, added up. A smaller head is padded to the next, and 0 leaves them
// all out.
#ifndef ATTNPOS_TILE_SIZES
#define ATTNPOS_TILE_SIZES (32 | 64 | 128 | 256)
#endif

// Likewise the types: 1 is float, 2 bfloat16 and 4 float16. A 16-bit type that is left out is computed in
// float.
#ifndef ATTNPOS_TILE_TYPES
#define ATTNPOS_TILE_TYPES (1 | 2 | 4)
#endif

namespace attnpos::detail {
namespace gpu {

/// Calls `start(T{}, size, launch)` for the launch's type, and the smallest compiled size that holds its
/// heads.
template <int Size = 32, class Start>
const char* with_tile_form(TileLaunch launch, [[maybe_unused]] const Start& start) {
  if constexpr ((ATTNPOS_TILE_SIZES & Size) != 0) {
    if (launch.shape.size <= Size) {
      launch.shape = launch.shape.compiled_for(Size);
      if (launch.compiled != nullptr) *launch.compiled = launch.shape;
      constexpr std::integral_constant<int, Size> size;
      if constexpr ((ATTNPOS_TILE_TYPES & 1) != 0) {
        if (launch.shape.type == kernel::Type::float32) return start(float{}, size, launch);
      }
      if constexpr ((ATTNPOS_TILE_TYPES & 2) != 0) {
        if (launch.shape.type == kernel::Type::bfloat16) return start(kernel::BFloat16{}, size, launch);
      }
      if constexpr ((ATTNPOS_TILE_TYPES & 4) != 0) {
        if (launch.shape.type == kernel::Type::float16) return start(kernel::Float16{}, size, launch);
      }
      return "ATTNPOS_TILE_TYPES leaves the type out";
    }
  }
  if constexpr (Size < largest_tile_size) return with_tile_form<2 * Size>(launch, start);
  return "the heads are larger than the largest tile";
}

/// Calls `start(form)` with the launch's form as a constant. `Any` is a Tiling of its type, size and rules,
/// and only the forms that differ for that are compiled.
template <class Any, class Start>
const char* with_form(const TileShape& shape, const Start& start) {
  constexpr auto form_for = [](bool general, bool tight) {
    TileShape own = Any::shape;
    own.general = general;
    own.tight = tight;
    return own.compiled_for(Any::size).form();
  };
  const auto with_room = [&]<bool General>(std::bool_constant<General>) {
    return shape.tight ? start(std::integral_constant<unsigned, form_for(General, true)>())
                       : start(std::integral_constant<unsigned, form_for(General, false)>());
  };
  return shape.general ? with_room(std::true_type()) : with_room(std::false_type());
}

template <class T, int Size, unsigned Far, class... Bounds>
const char* launch_pass(const TileLaunch& launch) {
  return with_form<Tiling<T, Size, true, Far, Bounds...>>(launch.shape, [&]<class Form>(Form) {
    return launch.shape.backward ? launch_blocks<BackwardTiles<T, Size, Form::value, Bounds...>>(launch)
                                 : launch_blocks<ForwardTiles<T, Size, Form::value, Bounds...>>(launch);
  });
}

}  // namespace gpu

template <class S>
template <class... Bounds>
const char* Engine<Cuda<S>>::tiles(const void*, const gpu::TileLaunch& asked) {
  using Any = gpu::Tiling<float, 32, false, gpu::general_form, Bounds...>;
  if constexpr (Any::products > 2 || Any::per_key > gpu::most_per_key) {
    return "the rules have more than one pair_product, or more than four numbers per key";
  } else {
    if constexpr (sizeof...(Bounds) > 0 && ATTNPOS_TILE_SIZES != 0) {
      if (asked.proves) return gpu::launch_blocks<gpu::ProveTiles<Bounds...>>(asked);
    }
    return gpu::with_tile_form(asked, []<class T, class Size>(T, Size, const gpu::TileLaunch& launch) {
      if (!launch.shape.is_far) return gpu::launch_pass<T, Size::value, 0, Bounds...>(launch);
      if constexpr (Any::hands_over) return gpu::launch_pass<T, Size::value, gpu::far_form>(launch);
      return "the rule hands no keys over";
    });
  }
}

template <class S>
const char* Engine<Cuda<S>>::curve_tiles(bool backward, const gpu::TileLaunch& asked) {
  return gpu::with_tile_form(asked, [backward]<class T, class Size>(T, Size, const gpu::TileLaunch& launch) {
    return gpu::with_form<gpu::Tiling<T, Size::value, true, 0>>(launch.shape, [&]<class Form>(Form) {
      constexpr unsigned form = Form::value & gpu::tight_form;
      return backward ? gpu::launch_blocks<gpu::CurveTiles<T, Size::value, form, true>>(launch)
                      : gpu::launch_blocks<gpu::CurveTiles<T, Size::value, form, false>>(launch);
    });
  });
}

}  // namespace attnpos::detail
