#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attnpos/attention/options.hpp"
#include "attnpos/core/tape.hpp"

// What a position encoding declares, and what its constructor and its per-token hooks are given.
namespace attnpos {

enum class Hooks : unsigned {
  none = 0,
  encode_input = 1,    // once, on the embeddings
  token_features = 2,  // per layer, from its input; cached beside keys and values
  encode_heads = 4,    // per layer, on queries and on keys
  score_terms = 8,     // per layer, terms for the fused kernel
  encode_values = 16,  // per layer, on the values
};

constexpr Hooks operator|(Hooks a, Hooks b) {
  return static_cast<Hooks>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}
constexpr bool includes(Hooks set, Hooks hook) { return (set | hook) == set; }

/// What an encoding makes of `Batch::with_positions`, declared as `static constexpr Positions takes`.
enum class Positions {
  places,  // it refuses them: the default with `score_terms`
  whole,   // whole numbers, which arrive in `Tokens::positions`: the default otherwise
  real,    // any numbers, which arrive in `Tokens::real_positions`
  unused,  // it goes by content, and lets them pass if an encoding beside it takes them
};

/// One set of parameters for all the heads of a layer.
struct SharedHeads {
  static constexpr std::string_view name = "shared";
  static constexpr Index sets(Index /*heads*/) { return 1; }
};

/// One set for each head.
struct PerHead {
  static constexpr std::string_view name = "per-head";
  static constexpr Index sets(Index heads) { return heads; }
};

/// Where an encoding's layer makes its parameters, and what it may know about the attention around it.
template <class Backend>
class EncodingScope : public Scope<Backend> {
 public:
  EncodingScope(const Scope<Backend>& layer_scope, std::string name, const AttentionOptions& resolved)
      : Scope<Backend>(layer_scope.child(name)), attention(resolved), name_(std::move(name)) {}

  /// Parameters made here are the same ones in every layer.
  Scope<Backend> model_wide() const { return this->common_child(name_); }
  Scope<Backend> model_wide_if(bool shared) const { return shared ? model_wide() : Scope<Backend>(*this); }

  /// A checkpoint records it from then on.
  Index trained_length() const {
    require(attention.trained_length > 0, name_, " takes a size from trained_length, which is not set");
    model_wide().describe({{"trained_length", attention.trained_length}});
    return attention.trained_length;
  }

  /// `reach`, unless it is 0: then half the training length, so that a table's last row is well trained too.
  template <class Number>
  Number fitted(Number reach) const {
    return reach != 0 ? reach : static_cast<Number>(detail::larger<Index>(trained_length() / 2, 4));
  }

  void require_causal() const {
    require(attention.causal, name_, " is defined for causal attention only, but causal is false");
  }
  void require_sequence() const {
    require(!attention.grid, name_, " is defined for sequences, not for a grid");
  }

  /// Gives the grid.
  Grid require_grid() const {
    require(attention.grid.has_value(), name_, " needs a grid in the attention options");
    return attention.grid.value_or(Grid{});
  }

  /// With `kv_heads`, `head_size` and `score_scale` filled in.
  AttentionOptions attention;

 private:
  std::string name_;
};

/// What every hook can do.
template <class Backend>
struct HookContext {
  Tape<Backend>& tape;
  const AttentionOptions& attention;

  Tensor<Backend> use(const Parameter<Backend>& parameter) const { return tape.use(parameter); }

  /// A constant whose element (r, c) is `element(r, c)`.
  template <class Element>
  Tensor<Backend> constant(Shape shape, const Element& element) const {
    require(shape.rows >= 0 && shape.cols >= 0, "constant: there is no matrix of ", shape);
    std::vector<typename Backend::Scalar> values(static_cast<std::size_t>(shape.rows * shape.cols));
    for (Index r = 0; r < shape.rows; ++r) {
      for (Index c = 0; c < shape.cols; ++c)
        values[r * shape.cols + c] = static_cast<typename Backend::Scalar>(element(r, c));
    }
    return tape.constant(
        detail::constant<Backend>(detail_workspace(tape).upload(values.data(), shape.rows, shape.cols)));
  }

  Tensor<Backend> filled(Shape shape, double value) const {
    return constant(shape, [value](Index, Index) { return value; });
  }

  template <class Number>
  Tensor<Backend> column(const std::vector<Number>& values) const {
    return constant({std::ssize(values), 1}, [&](Index r, Index) { return values[r]; });
  }
};

/// Whose rows a per-token hook is given.
enum class Role { input, queries, keys, values };

namespace detail {

/// What a hook may ask for beyond its arguments. It is computed, and cached, only when asked for.
template <class Backend>
class HookSource {
 public:
  virtual Tensor<Backend> features(Role role) = 0;
  virtual Tensor<Backend> plain_keys() = 0;
  virtual bool has_positions() const = 0;
  virtual bool takes_real_positions() const = 0;
  virtual std::vector<double> positions(Role role) const = 0;
  virtual Tensor<Backend> query_rows(const Tensor<Backend>& per_key) const = 0;
  virtual Tensor<Backend> running_sum(const Tensor<Backend>& x) = 0;
  virtual Tensor<Backend> earlier(const Tensor<Backend>& x, Index steps) = 0;

 protected:
  ~HookSource() = default;
};

template <class Backend>
HookSource<Backend>& present(HookSource<Backend>* source) {
  if (source == nullptr) throw_error("these inputs of a hook were not made by an attention layer");
  return *source;
}

}  // namespace detail

/// Describes the rows that a per-token hook is given.
template <class Backend>
struct Tokens : HookContext<Backend> {
  Role role;
  Indices positions;  // rounded down, for an encoding that takes real ones
  std::vector<double> real_positions = {};
  Indices places = {};  // within their sequences
  Index heads = 1;      // of these rows: queries have `heads`, and keys `kv_heads`
  detail::HookSource<Backend>* detail_source = nullptr;

  /// In `encode_heads`: this encoding's `token_features`, a row for each of these.
  Tensor<Backend> features() const { return detail::present(detail_source).features(role); }

  /// The sum of x's rows from each sequence's start up to each token, cached tokens included. Queries may be
  /// only some of the tokens, so for them it belongs in `token_features`.
  Tensor<Backend> running_sum(const Tensor<Backend>& x) const {
    return detail::present(detail_source).running_sum(x);
  }

  /// Likewise, x's row from `steps` tokens before, or zeros: a part of a causal convolution.
  Tensor<Backend> earlier(const Tensor<Backend>& x, Index steps = 1) const {
    return detail::present(detail_source).earlier(x, steps);
  }
};

}  // namespace attnpos
