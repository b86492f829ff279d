#include "counting/programs.hpp"

#include <algorithm>
#include <cctype>
#include <sstream>

#include "attnpos/io/file.hpp"
#include "common/files.hpp"

namespace attnpos::examples {
namespace {

constexpr Index largest_value = 10;

/// Adds one program, unless it sets no variable.
void try_program(const ProgramShape& shape, const Indices& variables, Random& random, Vocabulary& vocabulary,
                 Programs& programs) {
  enum Statement { reset, increment, pass };
  const std::vector<double> weights{1, 7, shape.pass_weight};
  Indices tokens;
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
      tokens.push_back(vocabulary.id("pass;"));
    }
    --remaining;
  }
  if (set.empty()) return;
  const Index asked = set[random.below(std::ssize(set))];
  tokens.insert(tokens.end(), {vocabulary.id("print"), variables[asked]});
  programs.tokens.push_back(std::move(tokens));
  programs.answers.push_back(vocabulary.id(std::to_string(values[asked])));
}

/// No-break, thin, narrow and ideographic spaces come with text that was pasted.
std::string with_plain_spaces(std::string text) {
  for (const std::string_view space : {"\u00a0", "\u2009", "\u202f", "\u3000"}) {
    for (auto at = text.find(space); at != std::string::npos; at = text.find(space, at))
      text.replace(at, space.size(), " ");
  }
  return text;
}

/// Lower-cases and splits on white space, as the authors' tokenizer does.
Indices tokenize(const Json& record, const std::string& field, Vocabulary& vocabulary) {
  require(record.contains(field), "there is no field \"", field, "\"");
  Indices tokens;
  for (const Json& piece : record[field].is_array() ? record[field] : Json::array({record[field]})) {
    require(piece.is_string() || piece.is_number_integer(), "\"", field,
            "\" must hold text or a whole number, got ", piece.dump());
    std::istringstream words(with_plain_spaces(piece.is_string() ? piece.get<std::string>() : piece.dump()));
    for (std::string word; words >> word;) {
      std::transform(word.begin(), word.end(), word.begin(),
                     [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
      tokens.push_back(vocabulary.id(word));
    }
  }
  return tokens;
}

void add_record(const Json& record, Vocabulary& vocabulary, Programs& programs) {
  require(record.is_object(), "expected one JSON object per line, got ", record.type_name());
  Indices tokens = tokenize(record, "context", vocabulary);
  const Indices question = tokenize(record, "question", vocabulary);
  const Indices answer = tokenize(record, "answer", vocabulary);
  require(!question.empty(), "the question is empty");
  require(answer.size() == 1, "the answer must be one word, got ", record["answer"].dump());
  tokens.insert(tokens.end(), question.begin(), question.end());
  programs.tokens.push_back(std::move(tokens));
  programs.answers.push_back(answer[0]);
}

}  // namespace

Vocabulary::Vocabulary() {
  for (Index value = 0; value <= largest_value; ++value) id(std::to_string(value));
  for (const char* word : {"=", ";", "++;", "pass;", "print"}) id(word);
}

Index Vocabulary::id(const std::string& word) {
  const auto [place, fresh] = ids_.try_emplace(word, std::ssize(words_));
  if (fresh) words_.push_back(word);
  return place->second;
}

Programs generate_programs(const ProgramShape& shape, Index count, Random random, Vocabulary& vocabulary) {
  require(shape.variables >= 1 && shape.variables <= 26,
          "--variables: there are the letters a to z, so 1 to 26; got ", shape.variables);
  require(shape.statements >= 3, "--statements: a program has at least 3, got ", shape.statements);
  Indices variables;
  for (Index v = 0; v < shape.variables; ++v)
    variables.push_back(vocabulary.id(std::string(1, static_cast<char>('a' + v))));
  Programs programs;
  while (std::ssize(programs.answers) < count) try_program(shape, variables, random, vocabulary, programs);
  return programs;
}

Programs read_programs(const std::filesystem::path& path, Vocabulary& vocabulary) {
  std::ifstream in = io::detail::open_for_reading(path);
  Programs programs;
  std::string line;
  for (Index number = 1; std::getline(in, line); ++number) {
    if (line.find_first_not_of(" \t\r\xEF\xBB\xBF") == std::string::npos)
      continue;  // blank, or a byte-order mark alone
    try {
      add_record(Json::parse(line), vocabulary, programs);
    } catch (const Json::parse_error& error) {
      detail::fail(path.string(), ", line ", number, ": expected one JSON object per line, in UTF-8 (",
                   error.what(), ")");
    } catch (const std::exception& error) {
      detail::fail(path.string(), ", line ", number, ": ", error.what());
    }
  }
  require(!programs.answers.empty(), path.string(), " holds no program");
  return programs;
}

}  // namespace attnpos::examples
