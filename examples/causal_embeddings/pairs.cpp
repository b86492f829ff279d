#include "causal_embeddings/pairs.hpp"

#include <algorithm>
#include <regex>
#include <set>
#include <sstream>

#include "causal_embeddings/records.hpp"
#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

const std::string& field(const Record& record, const std::string& name, const std::string& other_name = "") {
  const auto found = record.find(other_name.empty() || !record.contains(other_name) ? name : other_name);
  require(found != record.end(), "there is no text in a field \"", name, "\"");
  require(!found->second.empty(), "the field \"", found->first, "\" is empty");
  return found->second;
}

Pair ecare_item(const Record& record) {
  const std::string asked = lower_case(field(record, "ask-for", "question"));
  const std::string& label = field(record, "label");
  require(asked == "cause" || asked == "effect", "an item asks for a cause or an effect, not for \"", asked,
          "\"");
  require(label == "0" || label == "1" || label == "0.0" || label == "1.0", "the label must be 0 or 1, got ",
          label);
  Pair pair{field(record, "premise"), field(record, "hypothesis1", "choice1"),
            field(record, "hypothesis2", "choice2"), asked == "cause"};
  if (label[0] == '1') std::swap(pair.effect, pair.wrong);
  if (pair.asks_for_cause) std::swap(pair.cause, pair.effect);
  return pair;
}

std::string marked_span(const std::string& text, const std::string& tag) {
  static const std::regex other_tags("</?(ARG|SIG)[0-9]>");
  const std::size_t begin = text.find("<" + tag + ">");
  const std::size_t end = text.find("</" + tag + ">", begin);
  require(end != std::string::npos, "text_w_pairs has no span <", tag, ">");
  std::string span = trimmed(std::regex_replace(text.substr(begin, end - begin), other_tags, ""));
  require(!span.empty(), "the span <", tag, "> is empty");
  return span;
}

Pair pair_of(const Record& record) {
  if (record.contains("premise") && !record.contains("cause")) return ecare_item(record);
  if (!record.contains("text_w_pairs")) return {field(record, "cause"), field(record, "effect")};
  return {marked_span(record.at("text_w_pairs"), "ARG0"), marked_span(record.at("text_w_pairs"), "ARG1")};
}

Words split(const std::string& text, char separator) {
  Words parts;
  std::istringstream stream(text + separator);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(trimmed(part));
  return parts;
}

std::set<std::string> both_sides(const Pair& pair) {
  return {lower_case(pair.cause), lower_case(pair.effect)};
}

}  // namespace

Pairs read_pairs(const std::filesystem::path& path) {
  Pairs pairs;
  read_records(path, {{"cause", "effect"}, {"premise", "label"}, {"text_w_pairs"}},
               [&](const Record& record) { pairs.push_back(pair_of(record)); });
  require(!pairs.empty(), path.string(), " holds no pair");
  return pairs;
}

Pairs read_atomic(const std::filesystem::path& path) {
  const std::string text = read_text(path);
  Pairs pairs;
  Index number = 0;
  for (const std::string_view line : lines_of(text)) {
    ++number;
    if (trimmed(line).empty()) continue;
    std::string tabbed(line);
    if (const std::size_t mark = tabbed.find(" @@ "); mark != std::string::npos)
      tabbed.replace(mark, 4, "\t");
    const Words fields = split(tabbed, '\t');
    require(fields.size() == 3 && !fields[0].empty(), path.string(), ", line ", number,
            ": expected a head, a relation and tails, got ", fields.size(), " fields");
    if (fields[1] != "xEffect" && fields[1] != "oEffect" && fields[1] != "Causes") continue;
    for (const std::string& tail : split(fields[2], '|')) {
      if (!tail.empty() && lower_case(tail) != "none") pairs.push_back({fields[0], tail});
    }
  }
  require(!pairs.empty(), path.string(), " has no relation xEffect, oEffect or Causes");
  return pairs;
}

Pairs unseen(const Pairs& pairs, const Pairs& known) {
  std::set<std::set<std::string>> seen;
  for (const Pair& pair : known) seen.insert(both_sides(pair));
  Pairs others = pairs;
  std::erase_if(others, [&](const Pair& pair) { return seen.contains(both_sides(pair)); });
  return others;
}

Pairs hold_out(Pairs& pairs, Index count, Random random) {
  require(count >= 2 && count < std::ssize(pairs), "cannot hold out ", count, " of ", pairs.size(),
          " pairs; it takes at least 2, and more to train on");
  random.shuffle(pairs);
  Pairs held(pairs.begin(), pairs.begin() + count);
  std::set<std::string> sentences;
  for (Index n = 0; n < count; ++n) {
    sentences.merge(both_sides(held[n]));
    const Pair& next = held[(n + 1) % count];
    if (held[n].wrong.empty()) held[n].wrong = held[n].asks_for_cause ? next.cause : next.effect;
  }
  std::erase_if(pairs, [&](const Pair& pair) {
    return sentences.contains(lower_case(pair.cause)) || sentences.contains(lower_case(pair.effect));
  });
  require(!pairs.empty(), "every pair shares its cause or effect with the ", count,
          " held out; lower --validation-pairs");
  return held;
}

Pairs toy_pairs(Index count, Random random) {
  const Words causes{"fell", "ran", "ate", "swam", "won"};
  const Words effects{"is hurt", "is tired", "is full", "is wet", "is glad"};
  Pairs pairs;
  for (Index n = 0; n < count; ++n) {
    const std::string who = "No. " + std::to_string(random.below(100'000)) + " ";
    const Index right = random.below(5);
    const bool asks_for_cause = random.below(2) == 0;
    pairs.push_back({who + causes[right], who + effects[right],
                     who + (asks_for_cause ? causes : effects)[(right + 1 + random.below(4)) % 5],
                     asks_for_cause});
  }
  return pairs;
}

}  // namespace attnpos::examples
