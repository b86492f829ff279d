// Linked into each plugin, so that only the user's type is compiled there.
#include <algorithm>
#include "attnpos/train/check_encoding.hpp"
#include "common/own_encoding.hpp"

namespace attnpos::examples {

namespace {

struct InBothPrecisions {
  AnyEncoding<Cpu<double>> in_double;
  AnyEncoding<Cpu<float>> in_float;

  void add_parts(EncodingBuilder<Cpu<double>>& builder) const { builder.add(in_double); }
  void add_parts(EncodingBuilder<Cpu<float>>& builder) const { builder.add(in_float); }
};

}  // namespace

std::string require_sound(const std::string& name, const AnyEncoding<Cpu<double>>& encoding,
                          const AnyEncoding<Cpu<float>>& in_float, const AttentionOptions& kind,
                          WrongGradients wrong_gradients) {
  const EncodingCheck check = check_encoding(InBothPrecisions{encoding, in_float}, kind);
  if (check.checked == 0)
    throw_error(name, " refuses this experiment's attention: ", check.skipped.at(0).where);
  const auto unused = [&](const EncodingCheck::Finding& failure) {
    const bool shares_keys = kind.kv_heads != 0 && kind.kv_heads != kind.heads;
    return (failure.property == "gradients" && wrong_gradients == WrongGradients::noted) ||
           failure.property == "positions" || failure.property == "long text" ||
           failure.property == "large scores" || (failure.property == "key heads" && !shares_keys) ||
           (failure.property == "scored rows" && kind.grid && !kind.grid->class_token);
  };
  require(std::ranges::all_of(check.failures, unused), name, ": ", check);
  return to_text(name, ": ", check,
                 check.passed() ? "" : "\nThis experiment does not depend on that, and goes on");
}

}  // namespace attnpos::examples
