#pragma once

#include <string>

#include "pretrained/model.hpp"

namespace attnpos::examples {

/// They return the exit code.
int run_stretch(int argc, const char* const* argv);
int run_retrofit(int argc, const char* const* argv);

/// The model and the text that both experiments work on.
class Subject {
 public:
  /// Where `catalogue` has RoPE it gets the model's own, with that pairing and base.
  explicit Subject(Catalogue& catalogue);
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  void add_flags(Flags& flags);
  /// After parsing.
  void open(const CommonFlags& flags);

  std::string title() const { return name_.empty() ? "an untrained model" : name_; }
  const PretrainedModel& model() const { return model_; }
  const Indices& text() const { return text_; }
  std::uint64_t fingerprint() const;

 private:
  std::string name_, file_;
  PretrainedModel model_{""};
  Indices text_;
};

}  // namespace attnpos::examples
