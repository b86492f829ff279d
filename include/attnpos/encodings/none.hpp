#pragma once

#include "attnpos/attention/encoding.hpp"

namespace attnpos {

/// Nothing is added. A causal mask still tells a model something about order.
struct NoEncoding {
  static constexpr std::string_view name = "none";
  static constexpr Hooks hooks = Hooks::none;

  template <class Backend>
  struct Layer {
    Layer(const NoEncoding&, const EncodingScope<Backend>&) {}
  };
};

}  // namespace attnpos
