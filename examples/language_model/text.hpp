#pragma once

#include "language_model/corpus.hpp"
#include "runner/decoders.hpp"

// A text as windows of tokens, and a decoder's loss on them.
namespace attnpos::examples {

using TokenIds = std::vector<std::uint32_t>;

/// The test lengths, as multiples of the training length.
inline const Indices stretches{1, 2, 4, 8};
inline const Words split_names{"train", "valid", "test"};

struct TextSettings {
  std::string text;
  TextUnit unit;
  Index vocabulary = 0;
  Index context = 0;
  Index test_tokens = 0;

  Index longest() const { return stretches.back() * context; }
};

/// A file of the user's, or WikiText-2.
TextSplits load_text(const TextSettings& s, const CommonFlags& flags);

/// The first of `tokens`, so many that windows of `length` predict them without a rest.
TokenIds whole_windows(TokenIds tokens, Index length, Index most, const std::string& name);

void add_window(TokenBatch& batch, const TokenIds& tokens, Index first, Index length);
double mean_loss(const AnyDecoder& model, const TokenIds& tokens, Index length);

struct Text {
  Vocabulary vocabulary;
  TokenIds train, validation, test;

  Text(const TextSettings& s, const TextSplits& splits)
      : vocabulary(commonest(splits[0], s.vocabulary)),
        train(whole_windows(numbered(splits[0], vocabulary), s.context, 0, "training")),
        validation(whole_windows(numbered(splits[1], vocabulary), s.context, divide_up(s.test_tokens, 5),
                                 "validation")),
        test(whole_windows(numbered(splits[2], vocabulary), s.longest(), s.test_tokens, "test")) {}

  std::uint64_t fingerprint() const {
    std::uint64_t all = 0;
    for (const TokenIds* tokens : {&train, &validation, &test}) add_to_fingerprint(all, *tokens);
    return all;
  }

  /// Of the test text under the training text's frequencies, each count raised by one.
  double unigram_perplexity() const {
    std::vector<double> counts(vocabulary.size(), 1);
    for (const Index token : train) ++counts[token];
    double total = 0;
    for (std::size_t t = 1; t < test.size(); ++t)
      total -= std::log(counts[test[t]] / static_cast<double>(train.size() + counts.size()));
    return std::exp(total / static_cast<double>(test.size() - 1));
  }
};

}  // namespace attnpos::examples
