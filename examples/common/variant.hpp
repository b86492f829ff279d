#pragma once

#include <string>

namespace attnpos::examples {

/// One row of a results table. `sharing` and `form` are empty where they do not apply.
struct Variant {
  std::string encoding;
  std::string sharing = {};
  std::string form = {};

  std::string label() const {
    return encoding + (sharing.empty() ? "" : " " + sharing) + (form.empty() ? "" : " " + form);
  }
  bool operator==(const Variant&) const = default;
};

}  // namespace attnpos::examples
