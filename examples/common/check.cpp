// Linked into each plugin, so that only the user's type is compiled there.
#include "attnpos/train/check_encoding.hpp"
#include "common/own_encoding.hpp"

namespace attnpos::examples {

std::string require_sound(const std::string& name, const AnyEncoding<Cpu<double>>& encoding,
                          const AttentionOptions& kind) {
  const EncodingCheck check = check_encoding(encoding, kind);
  if (check.checked == 0)
    throw_error(name, " refuses this experiment's attention: ", check.skipped.at(0).where);
  require(check.passed(), name, ": ", check);
  return to_text(name, ": ", check);
}

}  // namespace attnpos::examples
