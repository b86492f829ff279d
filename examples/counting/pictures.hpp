#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "attnpos/models/decoder.hpp"
#include "common/catalogue.hpp"
#include "common/scoring.hpp"
#include "counting/programs.hpp"

namespace attnpos::examples {

/// The share of wrong predictions among the programs with each answer.
inline Json error_by_answer(const Programs& programs, const Score& score, const Vocabulary& vocabulary) {
  std::map<Index, Score> by_answer;
  for (Index n = 0; n < std::ssize(programs.answers); ++n) {
    Score& group = by_answer[programs.answers[n]];
    group.predictions.push_back(score.predictions[n]);
    group.right += score.predictions[n] == programs.answers[n] ? 1 : 0;
  }
  Json answers = Json::array();
  Json errors = Json::array();
  for (const auto& [answer, group] : by_answer) {
    answers.push_back(vocabulary.words()[answer]);
    errors.push_back(100 * group.error());
  }
  return {
      {"x", answers}, {"lines", Json::array({errors})}, {"xlabel", "right answer"}, {"ylabel", "error %"}};
}

/// What the question's last token does with each token of one short program.
inline Json attention_picture(const Decoder<Encoding, Backend>& model, const Programs& programs,
                              const Vocabulary& vocabulary) {
  constexpr Index readable = 56;  // tokens
  Index chosen = -1;
  for (Index n = 0; n < std::ssize(programs.answers); ++n) {
    if (std::ssize(programs.tokens[n]) <= readable &&
        (chosen < 0 || programs.answers[n] > programs.answers[chosen]))
      chosen = n;
  }
  const Indices& tokens = programs.tokens[std::max<Index>(chosen, 0)];
  const Index shown = std::min(readable, std::ssize(tokens));
  Words labels;
  for (auto token = tokens.end() - shown; token != tokens.end(); ++token)
    labels.push_back(vocabulary.words()[*token]);

  const auto layers = model.inspect(tokens);
  Json panels = Json::array();
  using Seen = Inspection<float>;
  for (const auto& [title, part] : {std::pair{"attention", &Seen::weights},
                                    {"gates", &Seen::gates},
                                    {"counted positions", &Seen::positions}}) {
    Json rows = Json::array();
    Words heads;
    for (Index l = 0; l < std::ssize(layers); ++l) {
      for (Index h = 0; h < std::ssize(layers[l].*part); ++h) {
        rows.push_back(as_json((layers[l].*part)[h].bottomRightCorner(1, shown))[0]);
        heads.push_back(detail::text("layer ", l, " head ", h));
      }
    }
    if (!rows.empty())
      panels.push_back({{"title", title}, {"heat", rows}, {"xticks", labels}, {"yticks", heads}});
  }
  return {{"title", "What the last token attends to in a test program"}, {"columns", 1}, {"panels", panels}};
}

}  // namespace attnpos::examples
