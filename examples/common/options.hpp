#pragma once

#include <map>
#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

#include "attnpos/core/error.hpp"

namespace attnpos::examples {

/// What stands in brackets after an encoding's name, as in cope(positions=32).
struct Options {
  std::string encoding;
  std::map<std::string, std::string> given = {};
  std::map<std::string, std::string> offered = {};  // what `read` was called with, and its default

  /// Sets a number, a truth value or a string, if it was given. Fields of other types are no options.
  template <class T>
  void read(const std::string& name, T& field) {
    if constexpr (std::is_assignable_v<T&, T> &&
                  (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>)) {
      offered[name] = to_text(std::boolalpha, field);
      if (const auto found = given.find(name); found != given.end()) parse(name, found->second, field);
    }
  }

  void require_all_known() const {
    std::string known;
    for (const auto& option : offered) known += (known.empty() ? "; it has " : ", ") + option.first;
    for (const auto& option : given)
      require(offered.contains(option.first), "--encoding: ", encoding, " has no option \"", option.first,
              "\"", known);
  }

  /// With its options in alphabetical order, so that one model has one name.
  std::string text() const {
    std::string list;
    for (const auto& [name, value] : given) list += to_text(list.empty() ? "(" : ",", name, "=", value);
    return encoding + list + (list.empty() ? "" : ")");
  }

 private:
  static void parse(const std::string&, const std::string& text, std::string& field) { field = text; }

  template <class T>
  void parse(const std::string& name, const std::string& text, T& field) const {
    std::istringstream stream(text);
    if (text == "true" || text == "false") stream >> std::boolalpha;
    const bool fits = stream >> field && stream.peek() == EOF && (std::is_signed_v<T> || text[0] != '-');
    require(fits, "--encoding: ", encoding, "'s ", name, " takes ",
            std::is_same_v<T, bool> ? "true or false"
            : std::is_integral_v<T> ? "a whole number"
                                    : "a number",
            ", got ", text);
  }
};

}  // namespace attnpos::examples

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a member's name
/// In a template with `policy` and `options`: makes the field an option, if the policy has it.
#define ATTNPOS_OPTION(field) \
  if constexpr (requires { policy.field; }) options.read(#field, policy.field)
// NOLINTEND(bugprone-macro-parentheses)
