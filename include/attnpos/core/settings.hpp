#pragma once

#include <map>
#include <string>

#include "attnpos/core/error.hpp"

namespace attnpos {

/// An option's value as text.
struct Setting {
  template <class Value>
  Setting(const Value& value) : text(to_text(value)) {}
  bool operator==(const Setting&) const = default;
  std::string text;
};

/// The options that give parameters their meaning. Checkpoints store them and compare them on loading.
using Settings = std::map<std::string, Setting>;

}  // namespace attnpos
