#pragma once

#include "attnpos/attention/batch.hpp"

namespace attnpos {

/// Token sequences one after another, and what to predict at which of their rows.
struct TokenBatch {
  Indices tokens;
  Indices lengths;
  Indices scored_rows;  // ascending
  Indices targets;      // one for each scored row
  Index first_example = 0;
  std::vector<double> positions = {};  // one for each token; empty: their places

  /// As a Transformer takes it. Its queries are the scored rows, or all if none is scored.
  Batch rows() const {
    Layout layout = Layout::packed(lengths);
    layout.first_example = first_example;
    const Batch batch(scored_rows.empty() ? layout : layout.select(scored_rows));
    return positions.empty() ? batch : batch.with_positions(positions);
  }

  /// A sequence with nothing to score.
  void add(const Indices& sequence) {
    tokens.insert(tokens.end(), sequence.begin(), sequence.end());
    lengths.push_back(std::ssize(sequence));
  }

  /// A sequence whose last token is to predict `answer`.
  void add_question(const Indices& sequence, Index answer) {
    require(!sequence.empty(), "TokenBatch: a question needs at least one token");
    add(sequence);
    scored_rows.push_back(std::ssize(tokens) - 1);
    targets.push_back(answer);
  }

  /// A text in which every token predicts the next.
  void add_text(const Indices& text) {
    if (text.size() < 2) return add({});
    for (Index t = 1; t < std::ssize(text); ++t) {
      scored_rows.push_back(std::ssize(tokens) + t - 1);
      targets.push_back(text[t]);
    }
    add(Indices(text.begin(), text.end() - 1));
  }

  /// Texts from `ids` [texts, tokens], without the places where `valid` is false.
  template <class Ids, class Valid>
  static TokenBatch padded_texts(const Eigen::DenseBase<Ids>& ids, const Eigen::DenseBase<Valid>& valid) {
    require(ids.rows() == valid.rows() && ids.cols() == valid.cols(), "TokenBatch: the ids are ",
            Shape{ids.rows(), ids.cols()}, ", but the mask is ", Shape{valid.rows(), valid.cols()});
    const detail::RealRows real(valid);
    TokenBatch batch;
    auto row = real.rows.begin();
    for (const Index length : real.lengths) {
      Indices text;
      for (Index t = 0; t < length; ++t, ++row)
        text.push_back(static_cast<Index>(ids(*row / ids.cols(), *row % ids.cols())));
      batch.add_text(text);
    }
    return batch;
  }
};

}  // namespace attnpos
