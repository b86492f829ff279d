#include "causal_embeddings/data.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

namespace fs = std::filesystem;

Pairs second_phase_pairs(const fs::path& data) {
  Pairs pairs = read_pairs(data_folder(data, "cnc") / "train_subtask2.csv");
  const fs::path folder = data_folder(data, "atomic");
  std::set<fs::path> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() == ".tsv" && !entry.path().filename().string().starts_with('.'))
      files.insert(entry.path());
  }
  require(!files.empty(), folder.string(), " has no .tsv file");
  for (const fs::path& file : files) std::ranges::move(read_atomic(file), std::back_inserter(pairs));
  return pairs;
}

PairData load_pairs(const fs::path& data, bool toy, const EncoderSettings& s) {
  const auto ecare = [&](const std::string& split, Index toy_count) {
    return toy ? toy_pairs(toy_count, Random(0).fork(split))
               : read_pairs(data_folder(data, "e-care") / (split + ".jsonl"));
  };
  PairData pairs;
  pairs.training = s.pairs.empty() ? ecare("train", 400) : read_pairs(s.pairs);
  pairs.dev = unseen(ecare("dev", 100), pairs.training);
  require(!pairs.dev.empty(),
          "the training pairs hold every item of e-CARE's dev.jsonl, which leaves none to score");
  const Index held = std::clamp<Index>(std::ssize(pairs.training) / 5, 2, s.validation_pairs);
  pairs.validation = hold_out(pairs.training, held, Random(0).fork("validation"));
  if (s.second_phase) pairs.second_phase = toy ? toy_pairs(100, Random(0)) : second_phase_pairs(data);
  return pairs;
}

std::string toy_text(const std::string& split) {
  std::string text;
  for (const Pair& pair : toy_pairs(200, Random(1).fork(split)))
    text += pair.cause + ", so " + pair.effect + ".\n";
  return text;
}

/// Each has at most `context` tokens to predict, and at least one.
std::vector<Indices> token_lines(const std::string& text, const io::Tokenizer& tokenizer, Index context) {
  std::vector<Indices> lines;
  for (const std::string_view line : lines_of(text)) {
    Indices tokens = tokenizer.encode_piece(" " + trimmed(line));
    tokens.resize(std::min(std::ssize(tokens), context + 1));
    if (tokens.size() > 1) lines.push_back(std::move(tokens));
  }
  return lines;
}

std::vector<Indices> evenly(const std::vector<Indices>& lines, Index count) {
  if (count == 0 || count >= std::ssize(lines)) return lines;
  std::vector<Indices> chosen;
  for (Index n = 0; n < count; ++n) chosen.push_back(lines[n * std::ssize(lines) / count]);
  return chosen;
}

void renumber(Corpus& corpus, Index all, Index wanted) {
  Indices counts(all);
  for (const Indices& line : corpus.training) {
    for (const Index token : line) ++counts[token];
  }
  Indices order(all);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](Index a, Index b) { return counts[a] > counts[b]; });
  const Index kept = wanted == 0 || wanted >= all ? all : wanted - 1;
  corpus.kept.assign(order.begin(), order.begin() + kept);
  corpus.merged.assign(order.begin() + kept, order.end());
  corpus.ids.assign(all, kept);
  for (Index id = 0; id < kept; ++id) corpus.ids[order[id]] = id;
  for (auto* lines : {&corpus.training, &corpus.validation}) {
    for (Indices& line : *lines) {
      for (Index& token : line) token = corpus.ids[token];
    }
  }
}

Corpus load_corpus(const CommonFlags& flags, bool toy, const BaseModel& base, const ComparisonSettings& s) {
  const auto lines = [&](const std::string& split) {
    const fs::path file = toy ? fs::path() : wikitext_file(flags.data, split, flags.preset == "paper");
    auto found = token_lines(toy ? toy_text(split) : read_text(file), base.tokenizer(), s.context);
    require(!found.empty(), file.string(), " has no line of two tokens or more");
    return found;
  };
  require(s.vocabulary != 1, "--vocabulary: 1 leaves nothing to predict; give at least 2, or 0 for all");
  const std::vector<Indices> training = lines("train");
  Corpus corpus;
  corpus.training =
      evenly(training, std::max<Index>(1, std::llround(s.text_share * static_cast<double>(training.size()))));
  corpus.validation = evenly(lines("valid"), s.validation_lines);
  renumber(corpus, base.config().decoder.vocabulary, s.vocabulary);
  return corpus;
}

}  // namespace

Embeddings Corpus::select(const Embeddings& all) const {
  Embeddings rows = Embeddings::Zero(vocabulary(), all.cols());
  for (Index id = 0; id < std::ssize(kept); ++id) rows.row(id) = all.row(kept[id]);
  for (const Index token : merged) rows.bottomRows(1) += all.row(token) / static_cast<float>(merged.size());
  return rows;
}

StudyData load_study_data(const CommonFlags& flags, const BaseModel& base, const EncoderSettings& encoder,
                          const ComparisonSettings& comparison) {
  const bool toy = flags.preset == "smoke" && flags.data.empty();
  StudyData data{load_pairs(flags.data, toy, encoder), load_corpus(flags, toy, base, comparison)};
  for (const Pairs* pairs :
       {&data.pairs.training, &data.pairs.validation, &data.pairs.second_phase, &data.pairs.dev}) {
    for (const Pair& pair : *pairs) {
      const std::string text = pair.cause + '\n' + pair.effect + '\n' + pair.wrong;
      add_to_fingerprint(data.fingerprint, std::vector<unsigned char>(text.begin(), text.end()));
    }
  }
  for (const auto* lines : {&data.corpus.training, &data.corpus.validation}) {
    for (const Indices& line : *lines) add_to_fingerprint(data.fingerprint, line);
  }
  return data;
}

}  // namespace attnpos::examples
