#pragma once

#include <cmath>
#include <type_traits>

#include "attnpos/attention/encoding.hpp"

// What the encodings that learn a function f of distance have in common.
namespace attnpos {

/// score += scale q_i . f_key(x_ij), and output_i += sum over j of weight_ij f_value(x_ij).
struct VectorForm {
  static constexpr std::string_view name = "vector";
  static constexpr Positions takes = Positions::whole;
};
/// score += gain f(x_ij), with a learned gain > 0.
struct ScalarForm {
  static constexpr std::string_view name = "scalar";
  static constexpr Positions takes = Positions::real;
};

/// The columns of a function: `sets` groups (one, or one per head) of `channels` outputs.
struct FunctionShape {
  Index sets;
  Index channels;
  Index cols() const { return sets * channels; }

  /// Spread over a set's channels or, if it has just one, over the sets.
  Initializer spread(double first, double last) const {
    return init::spread(first, last, channels > 1 ? channels : sets);
  }
};

/// `Function` is built from (options, scope, FunctionShape) and maps distances [n, 1] to [n, cols].
template <class Function, class Sharing, class Form, class Backend>
class DistanceLayer {
  static constexpr bool vector = std::is_same_v<Form, VectorForm>;
  static_assert(vector || std::is_same_v<Form, ScalarForm>, "attnpos: the form is VectorForm or ScalarForm");

 public:
  template <class Options>
  DistanceLayer(const Options& options, const EncodingScope<Backend>& scope)
      : max_distance_(options.max_distance) {
    require(max_distance_ >= 0, Options::name, ": max_distance must not be negative, got ", max_distance_);
    const AttentionOptions& a = scope.attention;
    const FunctionShape shape{Sharing::sets(a.heads), vector ? a.head_size : 1};
    for (const char* part : {"key", "value"}) {
      const Scope<Backend> own = scope.child(part);
      const bool class_token = a.grid && a.grid->class_token;
      tables_.push_back({Function(options, own, shape),
                         class_token ? own.parameter("class_row", {1, shape.cols()}, init::constant(0))
                                     : Parameter<Backend>{}});
      if (!vector) break;
    }
    if (!vector) gain_ = scope.parameter("gain", {1, shape.sets}, init::constant(4));
  }

  Blocks blocks(const ScoreInputs<Backend>& in) const {
    return Blocks::when(vector ? max_distance_ == 0 && in.spread_out() : in.has_positions());
  }

  Terms<Backend> score_terms(const ScoreInputs<Backend>& in) const {
    const auto distances = in.distances(max_distance_);
    const auto evaluate = [&](const Table& t) {
      return distances.table(t.function(in, distances.values), in.use(t.class_row));
    };
    const auto keys = evaluate(tables_.front());
    if (!vector) return {pair_table(softplus(in.use(gain_)) * keys, distances.index)};
    return {query_table(in.queries, keys, distances.index, in.scale, evaluate(tables_.back()))};
  }

 private:
  struct Table {
    Function function;
    Parameter<Backend> class_row;
  };

  Index max_distance_;
  std::vector<Table> tables_;
  Parameter<Backend> gain_;
};

}  // namespace attnpos
