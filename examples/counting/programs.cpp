#include "counting/programs.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "attnpos/io/file.hpp"
#include "support/text_file.hpp"

namespace attnpos::examples {
namespace {

constexpr Index largest_value = 10;

/// It has no answer if it sets no variable.
Example try_program(const ProgramShape& shape, const Indices& variables, Random& random,
                    Vocabulary& vocabulary) {
  enum Statement { reset, increment, pass };
  const std::vector<double> weights{1, 7, shape.pass_weight};
  const Index pass_token = vocabulary.id("pass;");
  Example program;
  Indices& tokens = program.tokens;
  Indices set;  // the variables that have a value
  Indices values(variables.size(), -1);
  for (Index remaining = 3 + random.below(shape.statements - 2); remaining > 0;) {
    const Index statement = random.choose(weights);
    if (statement == reset) {
      const Index v = random.below(shape.variables);
      if (values[v] < 0) set.push_back(v);
      values[v] = 0;
      tokens.insert(tokens.end(), {variables[v], vocabulary.id("="), vocabulary.id("0"), vocabulary.id(";")});
    } else if (statement == increment) {
      const Index v = set.empty() ? -1 : set[random.below(std::ssize(set))];
      if (v < 0 || values[v] == largest_value) continue;
      ++values[v];
      tokens.insert(tokens.end(), {variables[v], vocabulary.id("++;")});
    } else {
      tokens.push_back(pass_token);
    }
    --remaining;
  }
  if (set.empty()) return program;
  const Index asked = set[random.below(std::ssize(set))];
  tokens.insert(tokens.end(), {vocabulary.id("print"), variables[asked]});
  program.expect(vocabulary.id(std::to_string(values[asked])));
  return program;
}

/// Lower-cases and splits on white space, as the authors' tokenizer does.
Indices tokenize(const Json& record, const std::string& field, Vocabulary& vocabulary) {
  require(record.contains(field), "there is no field \"", field, "\"");
  Indices tokens;
  for (const Json& piece : record[field].is_array() ? record[field] : Json::array({record[field]})) {
    const bool whole = piece.is_number() && piece == piece.get<double>() - std::fmod(piece.get<double>(), 1);
    require(piece.is_string() || whole, "\"", field, "\" must hold text or a whole number, got ",
            piece.dump());
    for (const std::string& word :
         words_of(piece.is_string() ? lower_case(piece) : fmt::format("{:.0f}", piece.get<double>())))
      tokens.push_back(vocabulary.id(word));
  }
  return tokens;
}

Example program_of(const Json& record, Vocabulary& vocabulary) {
  Example program{tokenize(record, "context", vocabulary)};
  const Indices question = tokenize(record, "question", vocabulary);
  const Indices answer = tokenize(record, "answer", vocabulary);
  require(!question.empty(), "the question is empty");
  require(answer.size() == 1, "the answer must be one word, got ", record["answer"].dump());
  program.tokens.insert(program.tokens.end(), question.begin(), question.end());
  program.expect(answer[0]);
  return program;
}

}  // namespace

Words program_words() {
  Words words;
  for (Index value = 0; value <= largest_value; ++value) words.push_back(std::to_string(value));
  words.insert(words.end(), {"=", ";", "++;", "pass;", "print"});
  return words;
}

Example generate_program(const ProgramShape& shape, Random& random, Vocabulary& vocabulary) {
  require(shape.variables >= 1 && shape.variables <= 26,
          "--variables: there are the letters a to z, so 1 to 26; got ", shape.variables);
  require(shape.statements >= 3, "--statements: a program has at least 3, got ", shape.statements);
  Indices variables;
  for (Index v = 0; v < shape.variables; ++v)
    variables.push_back(vocabulary.id(std::string(1, static_cast<char>('a' + v))));
  Example program;
  while (program.answers.empty()) program = try_program(shape, variables, random, vocabulary);
  return program;
}

bool sets_several_variables(const Example& program, const Vocabulary& vocabulary) {
  std::set<Index> variables;
  for (std::size_t t = 1; t < program.tokens.size(); ++t) {
    if (vocabulary.words()[program.tokens[t]] == "=") variables.insert(program.tokens[t - 1]);
  }
  return variables.size() > 1;
}

Examples read_programs(const std::filesystem::path& path, Vocabulary& vocabulary) {
  Examples programs;
  read_json_lines(path, [&](const Json& record) { programs.push_back(program_of(record, vocabulary)); });
  require(!programs.empty(), path.string(), " holds no program");
  return programs;
}

void write_programs(const std::filesystem::path& path, const Examples& programs,
                    const Vocabulary& vocabulary) {
  std::string lines;
  for (const Example& program : programs) {
    const Words words = vocabulary.spell(program.tokens);
    const auto question = words.end() - 2;
    const Json record{{"context", fmt::to_string(fmt::join(words.begin(), question, " "))},
                      {"question", fmt::to_string(fmt::join(question, words.end(), " "))},
                      {"answer", vocabulary.words()[program.answers[0]]}};
    lines += record.dump() + '\n';
  }
  io::write_atomically(path, {lines});
}

}  // namespace attnpos::examples
