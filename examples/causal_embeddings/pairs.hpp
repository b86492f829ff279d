#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "attnpos/core/random.hpp"

// Cause and effect in words.
namespace attnpos::examples {

struct Pair {
  std::string cause;
  std::string effect;
  std::string wrong = {};       // a choice that does not fit, if there is one
  bool asks_for_cause = false;  // whether `wrong` stands in for the cause or for the effect

  const std::string& premise() const { return asks_for_cause ? effect : cause; }
  const std::string& answer() const { return asks_for_cause ? cause : effect; }
  bool operator==(const Pair&) const = default;
};
using Pairs = std::vector<Pair>;

/// CSV, TSV or JSONL with the fields `cause` and `effect`, or those of e-CARE in either spelling, or the
/// Causal News Corpus's `text_w_pairs`.
Pairs read_pairs(const std::filesystem::path& path);

/// The relations xEffect, oEffect and Causes of ATOMIC 2020, from lines "head @@ relation<tab>tail|tail" or
/// "head<tab>relation<tab>tail".
Pairs read_atomic(const std::filesystem::path& path);

/// Those whose cause and effect are no pair of `known`, in either direction.
Pairs unseen(const Pairs& pairs, const Pairs& known);

/// Takes `count` pairs out of `pairs` for validation, and drops the others that share a cause or an effect
/// with them. Those without a wrong choice get the answer of the next.
Pairs hold_out(Pairs& pairs, Index count, Random random);

/// Made-up items for a run without data.
Pairs toy_pairs(Index count, Random random);

}  // namespace attnpos::examples
