// The generators, readers and statistics of the experiments on sequences and text.
#include <zlib.h>

#include <algorithm>

#include "causal_embeddings/pairs.hpp"
#include "causal_embeddings/statistics.hpp"
#include "counting/programs.hpp"
#include "flip_flop/generator.hpp"
#include "language_model/corpus.hpp"
#include "selective_copy/generator.hpp"
#include "support/compare.hpp"
#include "support/text_file.hpp"

namespace text_data_test {

using namespace attnpos;
using namespace attnpos::examples;
using namespace attnpos::testing;

BOOST_FIXTURE_TEST_SUITE(text_data, TemporaryFolder)

BOOST_AUTO_TEST_CASE(generated_programs_have_the_answer_that_running_them_gives) {
  Vocabulary vocabulary(program_words());
  Random random(1);
  Examples programs;
  std::map<std::string, int> used;
  while (programs.size() < 300) {
    const Example& program = programs.emplace_back(generate_program({3, 200, 10}, random, vocabulary));
    std::map<std::string, int> values;
    std::string previous;
    for (const std::string& word : vocabulary.spell(program.tokens)) {
      ++used[word];
      if (word == "=") values[previous] = 0;
      if (word == "++;") BOOST_REQUIRE(++values.at(previous) <= 10);
      previous = word;
    }
    BOOST_TEST(vocabulary.spell(program.answers) == Words{std::to_string(values.at(previous))});
    BOOST_TEST(program.rows == Indices{std::ssize(program.tokens) - 1});
    BOOST_TEST(program.tokens.size() <= 4 * 200 + 2);
    BOOST_TEST(sets_several_variables(program, vocabulary) == (values.size() > 1));
  }
  BOOST_TEST(std::abs(1.0 * used["pass;"] / used["="] - 10) < 1);
  write_programs(path / "written", programs, vocabulary);
  BOOST_TEST((read_programs(path / "written", vocabulary) == programs));
}

BOOST_AUTO_TEST_CASE(programs_load_as_people_save_them) {
  Vocabulary vocabulary(program_words());
  const Examples authors = read_programs(ATTNPOS_TEST_DATA "/reference/counting-3var/test.jsonl", vocabulary);
  BOOST_TEST(authors.size() == 16);
  BOOST_TEST(authors[0].answers == Indices{vocabulary.id("2")});

  const std::string line = R"({"context": "a = 0 ; a ++;", "question": "print a", "answer": "1"})";
  const Examples clean = read_programs(write("clean", line + "\n" + line + "\n"), vocabulary);
  const std::string other = R"({"answer": 1.0, "question": "PRINT\u00a0A", "context": ["a = 0 ;", "a ++;"]})";
  BOOST_TEST(
      (read_programs(write("saved", "\xEF\xBB\xBF" + line + "\r\n\r\n" + other), vocabulary) == clean));

  BOOST_TEST(throws([&] { read_programs(write("bad", line + "\n{\"context\": \"pass;\"}"), vocabulary); },
                    {"bad, line 2", "question"}));
  BOOST_TEST(
      throws([&] { read_programs(write("bad", line.substr(0, 30)), vocabulary); }, {"bad, line 1", "JSON"}));
  BOOST_TEST(throws([&] { read_programs(write("bad", ""), vocabulary); }, {"no program"}));
}

BOOST_AUTO_TEST_CASE(each_habit_alone_changes_nothing_for_any_reader) {
  using Reader = std::function<Json(const std::filesystem::path&)>;
  const Reader programs = [](const auto& file) {
    Vocabulary vocabulary;
    Json all;
    for (const Example& program : read_programs(file, vocabulary))
      all.push_back({vocabulary.spell(program.tokens), vocabulary.spell(program.answers)});
    return all;
  };
  const auto pairs_by = [](auto read) -> Reader {
    return [read](const auto& file) {
      Json all;
      for (const Pair& pair : read(file)) all.push_back({pair.cause, pair.effect});
      return all;
    };
  };
  const auto corpus = [](const std::string& unit) -> Reader {
    return [unit](const auto& file) { return Json(TextUnit{unit}.split(read_text(file)).words()); };
  };
  const std::string program = R"({"context": "a = 0 ;", "question": "print a", "answer": "0"})";
  const std::string reordered = R"({"answer": 0, "question": "print a", "context": "a = 0 ;"})";
  const std::string pair = R"({"cause": "Rain", "effect": "Mud"})";
  for (const auto& [read, lines, other_lines] : std::vector<std::tuple<Reader, Words, Words>>{
           {programs, {program, program}, {reordered, program}},
           {pairs_by(read_pairs),
            {"cause,effect", "Rain,Mud", "Frost,Ice"},
            {"effect,cause", "Mud,Rain", "Ice,Frost"}},
           {pairs_by(read_pairs), {pair, pair}, {pair, R"({"effect": "Mud", "cause": "Rain"})"}},
           {pairs_by(read_atomic), {"H\txEffect\ta", "I\tCauses\tb"}, {"H @@ xEffect\ta", "I\tCauses\tb"}},
           {corpus("words"), {"One two.", "Thrée"}, {" One  two. ", "Thrée"}},
           {corpus("letters"), {"One two.", "Thrée"}, {"One two. ", "Thrée"}}}) {
    const auto joined = [](const Words& parts, const std::string& end) {
      std::string text;
      for (const std::string& part : parts) text += part + end;
      return text;
    };
    const std::string clean = joined(lines, "\n");
    const Json wanted = read(write("clean", clean));
    BOOST_TEST(wanted.size() >= 2);
    for (const std::string& saved :
         {"\xEF\xBB\xBF" + clean, joined(lines, "\r\n"), joined(lines, "\r"), "\n" + joined(lines, "\n \n\n"),
          clean.substr(0, clean.size() - 1), joined(other_lines, "\n")}) {
      BOOST_TEST((read(write("saved", saved)) == wanted), saved);
    }
  }
}

BOOST_AUTO_TEST_CASE(other_forms_of_programs_are_refused_with_line_and_cause) {
  const auto refused = [&](const std::string& contents, const std::string& cause) {
    Vocabulary vocabulary;
    return throws([&] { read_programs(write("bad", "\n" + contents), vocabulary); }, {"bad, line 2", cause});
  };
  BOOST_TEST(
      refused(R"({"Context": "pass;", "Question": "print a", "Answer": "0"})", "no field \"context\""));
  BOOST_TEST(refused("My programs\n{}", "one JSON object per line"));
  BOOST_TEST(refused("context;question;answer\npass;print a;0", "one JSON object per line"));
  BOOST_TEST(refused("{\"context\": \"a\nb\"}", "one JSON object per line"));
  BOOST_TEST(
      refused(R"({"context": "pass;", "question": "print a", "answer": 0.5})", "whole number, got 0.5"));
  BOOST_TEST(
      refused("{\"context\": " + std::string(100'000, '[') + std::string(100'000, ']') + "}", "nested"));
}

BOOST_AUTO_TEST_CASE(a_flip_flop_read_gives_the_latest_written_bit) {
  Random random(1);
  const Example example = generate_flip_flop(20'000, 0.8, random);
  const Words words = Vocabulary(flip_flop_words).spell(example.tokens);
  BOOST_TEST((words.size() == 20'000 && words.front() == "w" && words[19'998] == "r"));
  BOOST_TEST(std::abs(std::count(words.begin(), words.end(), "i") - 8000) < 150);
  BOOST_TEST(std::count(words.begin(), words.end(), "r") == std::ssize(example.rows));
  for (std::size_t n = 0; n < example.rows.size(); ++n) {
    const Index row = example.rows[n];
    const auto written = std::find(words.rend() - row, words.rend(), "w").base();
    BOOST_TEST(
        (words[row] == "r" && words[row + 1] == *written && flip_flop_words[example.answers[n]] == *written));
  }
  BOOST_TEST(throws([&] { generate_flip_flop(7, 0.8, random); }, {"pairs", "7"}));
}

BOOST_AUTO_TEST_CASE(selective_copy_asks_for_the_symbols_in_order_after_the_separator) {
  Random random(1);
  const Example example = generate_selective_copy(30, 60, random);
  const Vocabulary vocabulary(selective_copy_words);
  const Words words = vocabulary.spell(example.tokens);
  Words symbols(words.begin(), words.begin() + 90);
  BOOST_TEST(std::erase(symbols, ".") == 60);
  BOOST_TEST(vocabulary.spell(example.answers) == symbols);
  BOOST_TEST((words[90] == "|" && example.rows.front() == 90 && example.rows.back() == 119));
  BOOST_TEST(Words(words.begin() + 91, words.end()) == Words(symbols.begin(), symbols.end() - 1));
}

BOOST_AUTO_TEST_CASE(selective_copys_stand_ins_replace_only_what_is_fed_back) {
  Random plain_random(1), random(1);
  const Example plain = generate_selective_copy(400, 100, plain_random);
  const Example example = generate_selective_copy(400, 100, random, 0.25);
  BOOST_TEST((example.answers == plain.answers && example.rows == plain.rows));
  const Index separator = plain.tokens[500];
  Index replaced = 0;
  for (Index n = 0; n < std::ssize(plain.tokens); ++n) {
    if (example.tokens[n] == plain.tokens[n]) continue;
    BOOST_TEST((n > 500 && example.tokens[n] == separator));
    ++replaced;
  }
  BOOST_TEST((replaced > 70 && replaced < 130));
}

BOOST_AUTO_TEST_CASE(text_loads_as_people_save_it) {
  const std::string clean = "One (two).\n\nthrée <unk>";
  BOOST_TEST(read_text(write("saved", "\xEF\xBB\xBFOne (two).\r\n\rthrée <unk>")) == clean);
  gzFile zipped = gzopen((path / "zipped").c_str(), "wb");
  gzputs(zipped, clean.c_str());
  gzclose(zipped);
  BOOST_TEST(read_text(path / "zipped") == clean);
  std::filesystem::resize_file(path / "zipped", 20);
  BOOST_TEST(throws([&] { read_text(path / "zipped"); }, {"zipped", "cut off"}));
  BOOST_TEST(throws([&] { read_text(write("latin", "a\ncaf\xE9 au lait")); }, {"latin, line 2", "UTF-8"}));
  BOOST_TEST(throws([&] { read_text(write("wide", "\xFF\xFEx")); }, {"wide", "UTF-16"}));

  BOOST_TEST(TextUnit{"words"}.split(clean).words() ==
             Words({"One", "(", "two", ")", ".", "<eos>", "thrée", "<unk>", "<eos>"}));
  BOOST_TEST(TextUnit{"letters"}.split("é 東").words() == Words({"é", " ", "東", "<eos>"}));
  const SpelledTokens tokens{{"c", "b", "a"}, {0, 1, 2, 1, 0, 1}};
  BOOST_TEST(numbered(tokens, commonest(tokens, 3)) == std::vector<std::uint32_t>({2, 1, 0, 1, 2, 1}));
}

BOOST_AUTO_TEST_CASE(curly_quotes_and_no_break_spaces_are_as_plain_ones) {
  BOOST_TEST(TextUnit{"words"}.split("“It’s\u00a0so.”").words() ==
             TextUnit{"words"}.split("\"It's so.\"").words());
  BOOST_TEST((TextUnit{"words", false}.split("“so”").words() == Words{"“so”", "<eos>"}));
  std::string line;
  for (int n = 0; n < 400'000; ++n) line += "a\u00a0";
  BOOST_TEST(words_of(line).size() == 400'000);
}

BOOST_AUTO_TEST_CASE(pairs_load_from_a_json_array) {
  const std::string pair = R"({"cause": "Rain", "effect": "Mud"})";
  BOOST_TEST(read_pairs(write("array", " [\n" + pair + ",\n" + pair + "]")).at(1).effect == "Mud");
  BOOST_TEST(throws([&] { read_pairs(write("array", "[" + pair + ", 3]")); }, {"array, item 2", "number"}));
}

BOOST_AUTO_TEST_CASE(pairs_load_as_people_save_them) {
  const Pairs wanted{{"Rain, at last", "\"Wet\" roads"}, {"Frost", "Ice"}};
  for (const char* contents : {"cause,effect\n\"Rain, at last\",\"\"\"Wet\"\" roads\"\nFrost,Ice\n",
                               "\xEF\xBB\xBFMy pairs\r\n\r\nid; Effect ;CAUSE\r\n1;\"\"\"Wet\"\" "
                               "roads\";Rain, at last\r\n;;\r\n\r\n2;Ice; Frost",
                               "cause\teffect\nRain, at last\t\"Wet\" roads\nFrost\tIce\t\n",
                               "cause\teffect\nRain, at last\t\"\"\"Wet\"\" roads\"\nFrost\tIce\n",
                               R"({"effect": "\"Wet\" roads", "cause": "Rain, at last"})"
                               "\r\n\r\n"
                               R"({"Cause": "Frost", "effect": "Ice"})"}) {
    BOOST_TEST((read_pairs(write("pairs", contents)) == wanted), contents);
  }
  BOOST_TEST(read_pairs(write("pairs", "cause,effect\r\n\"a\r\nb\",c"))[0].cause == "a\nb");

  const auto refused = [&](const std::string& contents, const std::string& place, const std::string& cause) {
    return throws([&] { read_pairs(write("bad", contents)); }, {place, cause});
  };
  BOOST_TEST(refused("cause,effect\n\"a\nb\",c\nd,e,f\n", "bad, line 4", "3 fields"));
  BOOST_TEST(refused("cause,effect\na,b\n\"c,d\ne,f\n", "bad, line 3", "not closed"));
  BOOST_TEST(refused("cause,effect\na,\n", "bad, line 2", "\"effect\" is empty"));
  BOOST_TEST(refused("cause,result\na,b\n", "bad", "cause and effect"));
  BOOST_TEST(refused("{\"cause\": \"a\"}", "bad, line 1", "effect"));
  BOOST_TEST(refused("cause,effect\n", "bad", "no pair"));
}

BOOST_AUTO_TEST_CASE(the_data_sets_keep_cause_and_effect_apart) {
  const Pairs items = read_pairs(write(
      "ecare", R"({"premise": "P", "ask-for": "cause", "hypothesis1": "A", "hypothesis2": "B", "label": 1}
      {"premise": "P", "question": "effect", "choice1": "A", "choice2": "B", "label": "0"})"));
  BOOST_TEST((items == Pairs{{"B", "P", "A", true}, {"P", "A", "B", false}}));
  BOOST_TEST(
      (read_pairs(write("cnc", "id,text_w_pairs\n1,<ARG1>E</ARG1> <ARG0><SIG0>as</SIG0> C</ARG0> .")) ==
       Pairs{{"as C", "E"}}));
  BOOST_TEST((read_atomic(write("atomic", "H @@ xEffect\ta| none| b\nH @@ xNeed\tc\nI\tCauses\td")) ==
              Pairs{{"H", "a"}, {"H", "b"}, {"I", "d"}}));
  BOOST_TEST((unseen(items, {{"P", "B"}}) == Pairs{items[1]}));

  Pairs chain;  // each shares a sentence with the next
  for (int n = 0; n < 100; ++n) chain.push_back({std::to_string(n), std::to_string(n + 1)});
  const Pairs held = hold_out(chain, 10, Random(1));
  BOOST_TEST((held.size() == 10 && chain.size() >= 70));
  for (const Pair& item : held) {
    BOOST_TEST((!item.wrong.empty() && item.wrong != item.effect));
    for (const Pair& pair : chain) BOOST_TEST(std::abs(std::stoi(pair.cause) - std::stoi(item.cause)) > 1);
  }
}

BOOST_AUTO_TEST_CASE(the_statistics_follow_their_definitions) {
  const Choices choices{{3, 1, 2, NAN}, {2, 1, 4, 0}};
  BOOST_TEST(choices.accuracy() == 1.5 / 4);
  BOOST_TEST(choices.roc_auc() == (3 + 1.5 + 2.5) / 16);
  BOOST_TEST(word_overlap("The cat sat.", "the dog, the CAT") == 0.5);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace text_data_test
