#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "attnpos/attention/any_encoding.hpp"
#include "attnpos/attention/scoring.hpp"
#include "attnpos/attention/unseen_keys.hpp"
#include "attnpos/ops/layers.hpp"
#include "attnpos/ops/ops.hpp"

namespace attnpos::detail {

/// One layer's encoding and fused kernel, between the projections.
template <class Backend>
class Heads {
 public:
  /// `layers` is the depth of the model, or 0 if unknown.
  Heads(const Scope<Backend>& scope, const AttentionOptions& options, const AnyEncoding<Backend>& encoding,
        Index layers);

  const AttentionOptions& options() const { return options_; }

  void refuse_input_encodings() const {
    for (const auto& part : parts_)
      require(!includes(part->hooks, Hooks::encode_input), part->name,
              " acts on the embeddings, which attention on given queries, keys and values never sees");
  }

  CacheState<Backend>& claim(Cache<Backend>& cache) const {
    detail_state(cache).claim(identity_, *changes_, options_.window);
    return detail_state(cache);
  }

  /// A pass over `count` tokens that follow those in `cache`.
  Pass<Backend> continue_from(Tape<Backend>& tape, Cache<Backend>& cache, const Batch& batch,
                              Index count) const {
    require(options_.causal, "a cache needs causal attention, but causal is false");
    return Pass<Backend>::after(tape, claim(cache), batch, count);
  }

  /// `x` has a row per fresh key.
  Tensor<Backend> encode_input(const Pass<Backend>& pass, Tensor<Backend> x) const;

  /// `input` has a row per fresh key; only encodings with token features need it.
  Tensor<Backend> attend(const Pass<Backend>& pass, Tensor<Backend> queries, Tensor<Backend> keys,
                         Tensor<Backend> values, const Tensor<Backend>& input) const;

 private:
  using Features = std::vector<PerKey<Backend>>;  // for each part

  Tensor<Backend> input_with_all_parts(const Pass<Backend>& pass, Tensor<Backend> x) const;
  Tensor<Backend> attend_with_all_parts(const Pass<Backend>& pass, Tensor<Backend> queries,
                                        Tensor<Backend> keys, const Tensor<Backend>& values,
                                        const Tensor<Backend>& input) const;

  void prepare_fading(const Scope<Backend>& scope) {
    const auto fades_in = [](const auto& part) { return part->fades_in; };
    if (std::none_of(parts_.begin(), parts_.end(), fades_in)) return;
    Heads without = *this;
    std::erase_if(without.parts_, fades_in);
    without.slot_prefix_ = "without fading ";
    without_fading_ = std::make_shared<const Heads>(std::move(without));
    gate_ = scope.parameter("fade_in", {1, 1}, init::constant(0));
  }

  Tensor<Backend> faded(const Pass<Backend>& pass, const Tensor<Backend>& without,
                        const Tensor<Backend>& with) const {
    return without + (with - without) * pass.tape.use(gate_);
  }

  double scale() const { return options_.score_scale.value_or(1); }
  std::string slot(const std::string& what) const {
    return slot_prefix_ + "layer " + std::to_string(options_.layer) + " " + what;
  }

  Tensor<Backend> with_cached(const Pass<Backend>& pass, const std::string& what,
                              const Tensor<Backend>& fresh) const {
    return pass.cache ? pass.cache->extend(slot(what), fresh) : fresh;
  }

  Tokens<Backend> tokens(const Pass<Backend>& pass, Role role) const {
    const bool queries = role == Role::queries;
    Tokens<Backend> made{{pass.tape, options_},
                         role,
                         {},
                         queries ? pass.positions_of_queries() : pass.positions_of_keys(),
                         queries ? pass.layout.query_positions() : pass.layout.key_positions(),
                         role == Role::input ? 1
                         : queries           ? options_.heads
                                             : options_.kv_heads};
    const Index cached = queries ? 0 : pass.cached();
    made.real_positions.erase(made.real_positions.begin(), made.real_positions.begin() + cached);
    made.places.erase(made.places.begin(), made.places.begin() + cached);
    for (Index& place : made.places) place += pass.cache != nullptr ? pass.cache->dropped : 0;
    for (const double position : made.real_positions)
      made.positions.push_back(static_cast<Index>(std::floor(position)));
    return made;
  }

  Features token_features(const Pass<Backend>& pass, const Tensor<Backend>& input) const {
    Features features;
    for (const auto& part : parts_) {
      PerKey<Backend>& own = features.emplace_back();
      if (!includes(part->hooks, Hooks::token_features)) continue;
      const Shape wanted{pass.fresh_rows(), options_.width};
      require(input && input.shape() == wanted, part->name, " reads the layer's input, which must be ",
              wanted, "; got ", input.shape());
      HookCall<Backend> call(pass, part->name, slot(part->name + " token_features"), true);
      Tokens<Backend> rows = tokens(pass, Role::input);
      rows.detail_source = &call;
      own.fresh = part->on_tokens(Hooks::token_features, input, rows);
      require(own.fresh && own.fresh.rows() == wanted.rows, part->name, " made features of ",
              own.fresh.shape(), " for ", wanted.rows, " tokens");
      own.all = with_cached(pass, part->name + " features", own.fresh);
    }
    return features;
  }

  Tensor<Backend> encode_heads(const Pass<Backend>& pass, Tensor<Backend> x, Role role,
                               const Features& features, std::string& widener) const {
    const bool values = role == Role::values;
    const Hooks hook = values ? Hooks::encode_values : Hooks::encode_heads;
    for (std::size_t n = 0; n < parts_.size(); ++n) {
      const EncodingPart<Backend>& part = *parts_[n];
      if (!includes(part.hooks, hook)) continue;
      HookCall<Backend> call(pass, part.name, slot(part.name + (values ? " encode_values" : " encode_heads")),
                             role != Role::queries, features[n]);
      Tokens<Backend> rows = tokens(pass, role);
      rows.detail_source = &call;
      const Shape before = x.shape();
      x = part.on_tokens(hook, x, rows);
      require(!values || x.shape() == before, part.name, " turned values of ", before, " into ", x.shape());
      require(x.rows() == before.rows && x.cols() >= before.cols && x.cols() % rows.heads == 0, part.name,
              " turned a tensor of ", before, " into ", x.shape(), "; it may only widen each of its ",
              rows.heads, " heads");
      if (x.cols() > before.cols) widener = part.name;
    }
    return x;
  }

  void check_shapes(const Pass<Backend>& pass, const Tensor<Backend>& queries, const Tensor<Backend>& keys,
                    const Tensor<Backend>& values) const {
    const Shape per_query{pass.layout.query_rows(), options_.heads * options_.head_size};
    const Shape per_key{pass.fresh_rows(), options_.kv_heads * options_.head_size};
    require(queries.shape() == per_query, "attention: the queries must be ", per_query, ", got ",
            queries.shape());
    require(keys.shape() == per_key, "attention: the keys must be ", per_key, ", got ", keys.shape());
    require(values.shape() == per_key, "attention: the values must be ", per_key, ", got ", values.shape());
  }

  void check_positions(const Pass<Backend>& pass) const {
    check_grid(pass.layout);
    if (!pass.key_positions && !pass.query_positions) return;
    for (const auto& part : parts_) {
      if (part->hooks == Hooks::none || part->takes == Positions::real) continue;
      require(part->takes != Positions::places && positions_used_, part->name,
              " takes no positions from Batch::with_positions: it goes by places or by content");
      if (part->takes == Positions::unused) continue;
      for (const auto& positions : {pass.positions_of_keys(), pass.positions_of_queries()}) {
        for (const double position : positions)
          require(std::floor(position) == position, part->name, " takes whole positions only, got ",
                  position);
      }
    }
  }

  void check_grid(const Layout& layout) const {
    if (!options_.grid) return;
    const Grid& grid = *options_.grid;
    require(layout.first_position == 0, "attention: a grid starts at position 0, not ",
            layout.first_position);
    for (Index s = 0; s < layout.sequences(); ++s) {
      require(layout.key_count(s) == grid.tokens(), "attention: a grid of ", grid, " has ", grid.tokens(),
              " tokens, got ", layout.key_count(s));
    }
    for (const Index p : layout.query_positions())
      require(0 <= p && p < grid.tokens(), "attention: position ", p, " is outside a grid of ", grid.tokens(),
              " tokens");
  }

  AttentionOptions options_;
  DropoutSite dropout_;
  EncodingParts<Backend> parts_;
  bool positions_used_ = false;  // by a part in this layer or in others
  std::optional<RMSNorm<Backend>> query_norm_, key_norm_;
  std::shared_ptr<const void> identity_ = std::make_shared<char>();  // tells a cache whose it is
  std::shared_ptr<const std::atomic<Index>> changes_;                // and whether it is stale
  Parameter<Backend> gate_;                                          // present if a part fades in
  std::shared_ptr<const Heads> without_fading_;  // then this layer with only the other parts
  std::string slot_prefix_;                      // keeps the two apart in a cache
};

template <class Backend>
Heads<Backend>::Heads(const Scope<Backend>& scope, const AttentionOptions& options,
                      const AnyEncoding<Backend>& encoding, Index layers)
    : options_(resolve(options)),
      dropout_(scope.full_name(to_text("weights.", larger<Index>(options.layer, 0))), options.dropout),
      changes_(detail_state(scope.parameters()).changes) {
  require(std::abs(scale()) <= (std::numeric_limits<typename Backend::Scalar>::max)(),
          "attention: the score scale ", scale(), " is beyond the range of the backend's numbers");
  if (options_.layer < 0) {
    options_.layer = scope.number_among("attention");
    if (scope.full_name("").empty()) layers = 1;  // it is no part of a larger model
  }
  EncodingBuilder<Backend> builder(scope, options_, layers);
  builder.add(encoding);
  parts_ = builder.detail_finish();
  positions_used_ = builder.detail_uses_positions();
  if (options_.query_key_norm) {
    query_norm_.emplace(scope.child("query_norm"), options_.head_size, options_.norm_epsilon);
    key_norm_.emplace(scope.child("key_norm"), options_.head_size, options_.norm_epsilon);
  }
  scope.root().describe({{"width", options_.width},
                         {"heads", options_.heads},
                         {"kv_heads", options_.kv_heads},
                         {"head_size", options_.head_size},
                         {"causal", options_.causal},
                         {"window", options_.window},
                         {"score_scale", scale()},
                         {"norm_epsilon", options_.norm_epsilon}});
  prepare_fading(scope);
}

template <class Backend>
Tensor<Backend> Heads<Backend>::encode_input(const Pass<Backend>& pass, Tensor<Backend> x) const {
  const Shape shape{pass.fresh_rows(), options_.width};
  require(x.cols() == shape.cols, "attention: the input has width ", x.cols(), ", but the layer has width ",
          shape.cols);
  require(x.rows() == shape.rows, "attention: the input has ", x.rows(), " rows, but the batch has ",
          shape.rows, " tokens");
  check_positions(pass);
  const auto with = input_with_all_parts(pass, x);
  return gate_ ? faded(pass, without_fading_->input_with_all_parts(pass, std::move(x)), with) : with;
}

template <class Backend>
Tensor<Backend> Heads<Backend>::attend(const Pass<Backend>& pass, Tensor<Backend> queries,
                                       Tensor<Backend> keys, Tensor<Backend> values,
                                       const Tensor<Backend>& input) const {
  check_shapes(pass, queries, keys, values);
  check_positions(pass);
  if (pass.tape.records()) clear_unseen_faults(pass.layout, {options_.causal, options_.window}, keys, values);
  if (!gate_) return attend_with_all_parts(pass, std::move(queries), std::move(keys), values, input);
  Pass<Backend> unseen = pass;
  unseen.seen = nullptr;
  const auto without = without_fading_->attend_with_all_parts(unseen, queries, keys, values, input);
  return faded(pass, without, attend_with_all_parts(pass, queries, keys, values, input));
}

template <class Backend>
Tensor<Backend> Heads<Backend>::input_with_all_parts(const Pass<Backend>& pass, Tensor<Backend> x) const {
  const Shape shape = x.shape();
  for (const auto& part : parts_) {
    if (!includes(part->hooks, Hooks::encode_input)) continue;
    HookCall<Backend> call(pass, part->name, slot(part->name + " encode_input"), true);
    Tokens<Backend> described = tokens(pass, Role::input);
    described.detail_source = &call;
    x = part->on_tokens(Hooks::encode_input, x, described);
    require(x.shape() == shape, part->name, " turned a tensor of ", shape, " into ", x.shape());
  }
  return x;
}

template <class Backend>
Tensor<Backend> Heads<Backend>::attend_with_all_parts(const Pass<Backend>& pass, Tensor<Backend> queries,
                                                      Tensor<Backend> keys, const Tensor<Backend>& values,
                                                      const Tensor<Backend>& input) const {
  if (query_norm_ && key_norm_) {
    queries = (*query_norm_)(pass.tape, queries);
    keys = (*key_norm_)(pass.tape, keys);
  }
  const Features features = token_features(pass, input);
  std::string widener;  // the part that has widened the heads, if any
  try {
    const auto all_keys = with_cached(pass, "keys", encode_heads(pass, keys, Role::keys, features, widener));
    const auto all_values =
        with_cached(pass, "values", encode_heads(pass, values, Role::values, features, widener));
    const auto encoded = encode_heads(pass, queries, Role::queries, features, widener);
    const Index query_size = encoded.cols() / options_.heads;
    const Index key_size = all_keys.cols() / options_.kv_heads;
    require(query_size == key_size, "encode_heads made query heads of size ", query_size,
            ", but key heads of size ", key_size);
    return Scoring<Backend>{pass,    options_, parts_, features, slot(""),
                            queries, encoded,  keys,   all_keys, all_values}
        .run(dropout_);
  } catch (const Error& error) {
    if (widener.empty() || parts_.size() == 1) throw;
    std::string names;
    for (const auto& part : parts_) names += (names.empty() ? "" : "+") + part->name;
    throw_error(names, ": ", widener, " widens the heads beyond ", options_.head_size,
                " channels, which another part may not take: ", error.what());
  }
}

ATTNPOS_PRECOMPILE_CLASS(Heads);

}  // namespace attnpos::detail
