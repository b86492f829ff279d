#pragma once

#include <string>

#include "common/files.hpp"

namespace attnpos::examples {

/// One row of a results table. `sharing` and `form` are empty where they do not apply.
struct Variant {
  std::string encoding;
  std::string sharing = {};
  std::string form = {};
  std::string condition = {};      // what else sets the row apart, such as "3 variables"
  Json settings = Json::object();  // the condition's own

  std::string label() const {
    return (condition.empty() ? "" : condition + " ") + encoding + (sharing.empty() ? "" : " " + sharing) +
           (form.empty() ? "" : " " + form);
  }
  bool operator==(const Variant&) const = default;
};

}  // namespace attnpos::examples
