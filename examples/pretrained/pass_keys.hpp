#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "attnpos/core/random.hpp"
#include "pretrained/subject.hpp"

// A long text with pass keys in it (Mohtashami and Jaggi 2023). Each key has an owner, so that one reading of
// the text serves all the questions.
namespace attnpos::examples {

inline const Words key_owners{"baker",   "doctor", "farmer", "pilot",  "teacher", "sailor",
                              "painter", "lawyer", "nurse",  "driver", "dancer",  "hunter",
                              "tailor",  "banker", "singer", "butcher"};

struct PassKey {
  Indices statement;
  Indices question;  // with its answer
  Index answer_size = 0;
  Index place = 0;  // of the statement in the text

  PassKey(const io::Tokenizer& tokenizer, const std::string& owner, Index number)
      : statement(tokenizer.encode_piece(fmt::format(
            "\nThe {0}'s pass key is {1}. Remember it. {1} is the {0}'s pass key.\n", owner, number))),
        question(tokenizer.encode_piece(
            fmt::format("\nWhat is the {0}'s pass key? The {0}'s pass key is", owner))) {
    const Indices answer = tokenizer.encode_piece(fmt::format(" {}", number));
    answer_size = std::ssize(answer);
    question.insert(question.end(), answer.begin(), answer.end());
  }

  Index end() const { return place + std::ssize(statement); }
};

struct Haystack {
  Indices tokens;
  std::vector<PassKey> keys;
  Index longest_question = 0;

  /// `length` + 1 tokens from a random place of the text. Up to `most_keys` keys are written over them,
  /// evenly spaced, and cover at most half.
  Haystack(const Subject& subject, Index length, Index most_keys, Random random) {
    const Index all = std::ssize(subject.text());
    require(all > length, "the text has ", all, " tokens, but this takes ", length + 1,
            "; give a longer --text, or a smaller --factor or --context");
    tokens = subject.passage(random.below(all - length), length + 1);

    Words owners = key_owners;
    random.shuffle(owners);
    for (Index n = 0, covered = 0; n < most_keys; ++n) {
      PassKey key(subject.model().tokenizer, owners[n], 10000 + random.below(90000));
      covered = std::max(covered, std::ssize(key.statement));
      if (2 * covered * (n + 1) > length) break;
      longest_question = std::max(longest_question, std::ssize(key.question));
      keys.push_back(std::move(key));
    }
    for (Index n = 0; n < std::ssize(keys); ++n) {
      keys[n].place = length * (4 * n + 1) / (4 * std::ssize(keys));
      std::ranges::copy(keys[n].statement, tokens.begin() + keys[n].place);
    }
  }

  bool is_text(Index place) const {
    return std::ranges::none_of(keys,
                                [&](const PassKey& key) { return key.place <= place && place < key.end(); });
  }
};

}  // namespace attnpos::examples
