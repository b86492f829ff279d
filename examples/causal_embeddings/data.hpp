#pragma once

#include <vector>

#include "causal_embeddings/base_model.hpp"
#include "causal_embeddings/pairs.hpp"
#include "causal_embeddings/settings.hpp"

namespace attnpos::examples {

/// Of stage 1.
struct PairData {
  Pairs training;
  Pairs validation;
  Pairs second_phase;
  Pairs dev;  // e-CARE's, without those that training holds
};

/// Of stage 2: lines of text in a vocabulary of their own.
struct Corpus {
  std::vector<Indices> training;
  std::vector<Indices> validation;
  Indices kept;    // GPT-2's id of each token, the commonest first
  Indices merged;  // GPT-2's ids of all the others, which share one last token
  Indices ids;     // for each of GPT-2's, the token here

  Index vocabulary() const { return std::ssize(kept) + (merged.empty() ? 0 : 1); }
  /// The rows for this vocabulary; the last token gets the mean of those it stands for.
  Embeddings select(const Embeddings& all) const;
};

struct StudyData {
  PairData pairs;
  Corpus corpus;
  std::uint64_t fingerprint = 0;
};

/// The preset smoke makes its data up unless --data is given.
StudyData load_study_data(const CommonFlags& flags, const BaseModel& base, const EncoderSettings& encoder,
                          const ComparisonSettings& comparison);

}  // namespace attnpos::examples
