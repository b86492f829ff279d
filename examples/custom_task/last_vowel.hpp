#pragma once

#include <synthetic/puzzle.hpp>

/// A task of one's own: examples/run task examples/custom_task/last_vowel.hpp:last_vowel
inline attnpos::examples::Puzzle last_vowel() {
  using attnpos::Index;
  constexpr Index vowels = 5;
  return {.name = "last-vowel",
          .description = "At each consonant, give the latest vowel.",
          .words = {"a", "e", "i", "o", "u", "k", "s", "t"},
          .shortest = 2,
          .longest = 32,
          .farthest = 128,
          .generate = [](Index length, attnpos::Random& random) {
            Index latest = random.below(vowels);
            attnpos::examples::Example example{{latest}};
            for (Index t = 1; t < length; ++t) {
              if (t + 1 < length && random.uniform() < 0.15) {
                latest = random.below(vowels);
                example.tokens.push_back(latest);
              } else {
                example.tokens.push_back(vowels + random.below(3));
                example.expect(latest);
              }
            }
            return example;
          }};
}
