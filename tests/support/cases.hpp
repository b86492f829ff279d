#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "attnpos/attention/attention.hpp"
#include "support/compare.hpp"
#include "support/oracle.hpp"

namespace attnpos::testing {

enum Domain : unsigned { causal = 1, bidirectional = 2, grid = 4, sequences = 3, unmasked = 6, anywhere = 7 };

/// An encoding, its definition, and where it applies.
template <class Backend>
struct EncodingCase {
  std::string name;
  AnyEncoding<Backend> encoding;
  oracle::Formulas formulas;
  Domain domain;
  Index head_size_step = 1;
  bool absolute = false;   // it acts on the embeddings
  bool own_token = false;  // a query reads the key at its own place
};

/// The same list for every backend.
template <class Backend>
std::vector<EncodingCase<Backend>> encoding_cases();

/// A random layer and batch. Lengths cluster around the edges of vectors and strips.
struct Scenario {
  AttentionOptions options;
  Layout layout = Layout::packed({});
  Matrix x, context, direction;

  /// With `absolute`, no query has a negative position.
  Scenario(Domain domain, Index head_size_step, bool absolute, Random random);
};

std::ostream& operator<<(std::ostream& out, const Scenario& scenario);

/// The oracle's output, and the slope of sum(output * direction) when everything moves along `moves`.
std::pair<Matrix, double> ask_oracle(const oracle::Formulas& formulas,
                                     const std::map<std::string, Matrix>& parameters, const Scenario& s,
                                     const std::map<std::string, Matrix>& moves);

template <class Backend>
std::map<std::string, Matrix> values_of(const Parameters<Backend>& parameters) {
  std::map<std::string, Matrix> values;
  for (const auto& [name, parameter] : parameters)
    values[name] = parameter.value().to_matrix().template cast<double>();
  return values;
}

/// Calls `check(scenario)` for `count` seeds in each domain of the case.
template <class Case, class Check>
void for_each_scenario(const Case& c, int count, const Check& check) {
  for (const Domain domain : {causal, bidirectional, grid}) {
    for (int seed = 0; seed < count && (c.domain & domain) != 0; ++seed) {
      const Scenario scenario(domain, c.head_size_step, c.absolute || c.own_token,
                              Random(seed).fork(c.name).fork(domain));
      BOOST_TEST_CONTEXT(c.name << ", seed " << seed << ": " << scenario) { check(scenario); }
    }
  }
}

/// The output, and the gradients of sum(output * direction) by name, the inputs' included.
template <class Backend>
std::map<std::string, Matrix> forward_and_backward(const Attention<AnyEncoding<Backend>, Backend>& attention,
                                                   const Scenario& s) {
  const auto host = [](const Tensor<Backend>& tensor) {
    return Matrix(tensor.to_matrix().template cast<double>());
  };
  Tape<Backend> tape;
  tape.enable_dropout(5, 7);
  const auto x = tape.variable(s.x);
  const auto context = tape.variable(s.context);
  // The queries get an input of their own, so that their gradient is checked apart from the keys'.
  const auto& layer = detail_state(attention);
  const auto pass = detail::Pass<Backend>::over(tape, s.layout, x.rows(), context.rows());
  const auto keys = layer.heads().encode_input(pass, context);
  const auto y = layer(pass,
                       keys.rows() == 0 || detail::read(keys).data == detail::read(context).data
                           ? x
                           : x + pass.query_rows(keys - context),
                       keys);
  tape.backward(y, tape.constant(s.direction));
  std::map<std::string, Matrix> results{
      {"output", host(y)}, {"x", host(tape.gradient(x))}, {"context", host(tape.gradient(context))}};
  for (const auto& [name, parameter] : attention.parameters()) results[name] = host(tape.gradient(parameter));
  return results;
}

}  // namespace attnpos::testing
