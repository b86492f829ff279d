#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "support/dual.hpp"

// Dense attention on one sequence, straight from the definitions. It includes nothing of the library.
namespace oracle {

struct Setup {
  int heads = 1;
  int kv_heads = 1;
  int head_size = 1;
  bool causal = true;
  int window = 0;
  double scale = 1;
  int grid_cols = 0;  // 0: a sequence
  bool class_token = false;
  std::map<std::string, Table> parameters = {};
};

/// One head of one query, and everything that it may look at.
struct Query {
  const Setup& setup;
  int head;
  int position;
  Row q;                       // before any rotation
  const Table& key_inputs;     // the layer's input
  const Table& values;         // of this head
  Row content;                 // scaled, for every key
  const Table& keys;           // of this head, before any rotation
  const Row& input;            // the query's own
  std::vector<int> seen = {};  // the keys that the mask lets through

  int key_head() const { return head * setup.kv_heads / setup.heads; }

  const Table& parameter(const std::string& name) const { return setup.parameters.at(name); }
  /// This head's `size` columns of a row that holds one set for all heads, or one for each.
  Row own(const Row& row, int size) const;
  Dual own(const std::string& name, int row = 0) const { return own(parameter(name)[row], 1)[0]; }
};

/// By key, for those that take part.
using Scores = std::map<int, Dual>;

/// What an encoding does; each member may be empty.
struct Formula {
  std::function<void(const Setup&, Row& x, int position)> input = {};
  std::function<void(const Setup&, Row& head, int position)> rotate = {};
  std::function<Row(const Query&)> scores = {};  // an addition for each key that can be seen
  std::function<Row(const Query&, int key)> value = {};
  std::function<Dual(const Query&, int key)> content = {};       // in place of scale q . k
  std::function<void(const Query&, Scores&)> rescore = {};       // after all additions
  std::function<Row(const Query&, const Scores&)> weights = {};  // for every key, in place of the softmax
};

using Formulas = std::vector<Formula>;

Dual dot(const Row& a, const Row& b);
/// Run number `index` of `size` numbers.
Row part(const Row& row, int index, int size);
/// With no bias if the layer has none.
Row affine(const Setup& setup, const std::string& name, const Row& x);

/// The layer's output for the queries `x` at `positions`, with keys and values from `context`.
Table attention(const Setup& setup, const Formulas& formulas, Table x, const std::vector<int>& positions,
                Table context);

}  // namespace oracle
