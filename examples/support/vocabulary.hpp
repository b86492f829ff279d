#pragma once

#include <map>
#include <optional>
#include <string>

#include "attnpos/core/config.hpp"
#include "support/files.hpp"

namespace attnpos::examples {

/// Numbers words as they come.
class Vocabulary {
 public:
  explicit Vocabulary(const Words& first = {}) {
    for (const std::string& word : first) id(word);
  }

  Index id(const std::string& word) {
    const auto [place, fresh] = ids_.try_emplace(word, size());
    if (fresh) words_.push_back(word);
    return place->second;
  }

  std::optional<Index> find(const std::string& word) const {
    const auto found = ids_.find(word);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  const Words& words() const { return words_; }
  Index size() const { return std::ssize(words_); }

  Words spell(const Indices& tokens) const {
    Words spelled;
    for (const Index token : tokens) spelled.push_back(words_[token]);
    return spelled;
  }

 private:
  std::map<std::string, Index> ids_;
  Words words_;
};

}  // namespace attnpos::examples
