#pragma once

#include <string>

#include "pretrained/model.hpp"

namespace attnpos::examples {

/// The model and the text that both experiments work on.
class Subject {
 public:
  void add_flags(Flags& flags);
  /// After parsing.
  void open(const CommonFlags& flags);

  std::string title() const { return name_.empty() ? "an untrained model" : name_; }
  const PretrainedModel& model() const { return model_; }
  const Indices& text() const { return text_; }
  /// Of the text. The first token gives way to the one that the model expects before every text, if any.
  Indices passage(Index first, Index count) const;
  std::uint64_t fingerprint() const;  // of the text
  const std::string& model_fingerprint() const { return model_fingerprint_; }

 private:
  std::string name_, file_, model_fingerprint_;
  PretrainedModel model_{""};
  Indices text_;
};

}  // namespace attnpos::examples
