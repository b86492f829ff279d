#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "attnpos/attention/any_encoding.hpp"
#include "attnpos/attention/cache.hpp"
#include "attnpos/attention/inspection.hpp"
#include "attnpos/ops/layers.hpp"

namespace attnpos::detail {

/// What a forward pass carries through the layers.
template <class Backend>
struct Pass {
  Tape<Backend>& tape;
  Layout layout;  // with a cache, its keys include the cached tokens
  CacheState<Backend>* cache = nullptr;
  std::vector<Seen<Backend>>* seen = nullptr;  // if present, each layer adds its own

  Index cached() const { return cache != nullptr ? cache->length : 0; }

  /// The positions of the key rows that this pass brings.
  Indices fresh_positions() const {
    Indices positions = layout.key_positions();
    positions.erase(positions.begin(), positions.begin() + cached());
    return positions;
  }

  /// Of self-attention's input, the rows that are queries.
  Tensor<Backend> query_rows(const Tensor<Backend>& x) const {
    Indices rows = layout.query_tokens();
    bool all = std::ssize(rows) == x.rows();
    for (Index r = 0; r < std::ssize(rows); ++r) all = (rows[r] -= cached()) == r && all;
    return all ? x : take_rows(x, rows);
  }
};

/// One layer's encoding and fused kernel, between the projections.
template <class Backend>
class Heads {
 public:
  /// `layers` is the depth of the model, or 0 if unknown.
  Heads(const Scope<Backend>& scope, const AttentionOptions& options, const AnyEncoding<Backend>& encoding,
        Index layers)
      : options_(resolve(options)),
        dropout_(scope.full_name(text("weights.", options.layer)), options.dropout) {
    EncodingBuilder<Backend> builder(scope, options_, layers);
    builder.add(encoding);
    parts_ = builder.finish();
    scope.root().describe({{"width", options_.width},
                           {"heads", options_.heads},
                           {"kv_heads", options_.kv_heads},
                           {"head_size", options_.head_size},
                           {"causal", options_.causal},
                           {"window", options_.window},
                           {"score_scale", scale()}});
  }

  const AttentionOptions& options() const { return options_; }

  void refuse_input_encodings() const {
    for (const auto& part : parts_)
      require(!part.encode_input, part.name,
              " acts on the embeddings, which attention on given queries, keys and values never sees");
  }

  /// A pass over `count` tokens that follow those in `cache`.
  Pass<Backend> continue_from(Tape<Backend>& tape, Cache<Backend>& cache, Index count) const {
    require(options_.causal, "a cache needs causal attention, but causal is false");
    detail_state(cache).claim(identity_);
    return {tape, Layout::packed({count}, {cache.length() + count}), &detail_state(cache)};
  }

  Tensor<Backend> encode_input(const Pass<Backend>& pass, const Tensor<Backend>& x, Indices positions) const {
    require(x.cols() == options_.width, "attention: the input has width ", x.cols(),
            ", but the layer has width ", options_.width);
    require(x.rows() == std::ssize(positions), "attention: the input has ", x.rows(),
            " rows, but the batch has ", positions.size(), " tokens");
    check_grid(pass.layout);
    return apply(&EncodingPart<Backend>::encode_input, x, tokens(pass, Role::input, std::move(positions)));
  }

  /// `input` has a row per fresh key; only encodings with token features need it.
  Tensor<Backend> attend(const Pass<Backend>& pass, const Tensor<Backend>& queries,
                         const Tensor<Backend>& keys, const Tensor<Backend>& values,
                         const Tensor<Backend>& input) const {
    check_shapes(pass, queries, keys, values);
    Index slot = 0;
    const auto with_cached = [&](const Tensor<Backend>& fresh) {
      return pass.cache ? pass.cache->extend(options_.layer, slot++, fresh) : fresh;
    };
    Tokens<Backend> fresh = tokens(pass, Role::keys, pass.fresh_positions());
    ScoreInputs<Backend> inputs{{pass.tape, options_},
                                pass.layout,
                                scale(),
                                queries,
                                with_cached(apply(&EncodingPart<Backend>::encode_heads, keys, fresh)),
                                with_cached(values),
                                {}};

    Terms<Backend> terms;
    fresh.role = Role::input;
    for (const auto& part : parts_) {
      inputs.features = part.token_features ? with_cached(features(part, input, fresh)) : Tensor<Backend>{};
      if (!part.score_terms) continue;
      for (auto& term : part.score_terms(inputs)) terms.push_back(std::move(term));
    }
    const auto turned = apply(&EncodingPart<Backend>::encode_heads, queries,
                              tokens(pass, Role::queries, pass.layout.query_positions()));
    return FusedAttention<Backend>{
        pass.layout,   options_.heads,   {options_.causal, options_.window},
        scale(),       turned,           inputs.keys,
        inputs.values, std::move(terms), {pass.tape, workspace_of(queries), dropout_, pass.layout}}
        .run(pass.seen ? &pass.seen->emplace_back() : nullptr);
  }

 private:
  double scale() const { return options_.score_scale.value_or(1); }

  Tokens<Backend> tokens(const Pass<Backend>& pass, Role role, Indices positions) const {
    for (Index& position : positions) position += pass.layout.first_position;
    return {{pass.tape, options_}, role, std::move(positions)};
  }

  Tensor<Backend> apply(typename EncodingPart<Backend>::TokenHook EncodingPart<Backend>::*hook,
                        Tensor<Backend> x, const Tokens<Backend>& rows) const {
    for (const auto& part : parts_) {
      if (!(part.*hook)) continue;
      const Shape before = x.shape();
      x = (part.*hook)(x, rows);
      require(x.shape() == before, part.name, " turned a tensor of ", before, " into ", x.shape());
    }
    return x;
  }

  Tensor<Backend> features(const EncodingPart<Backend>& part, const Tensor<Backend>& input,
                           const Tokens<Backend>& rows) const {
    const Shape wanted{std::ssize(rows.positions), options_.width};
    require(input && input.shape() == wanted, part.name, " reads the layer's input, which must be ", wanted,
            "; got ", input.shape());
    auto made = part.token_features(input, rows);
    require(made && made.rows() == wanted.rows, part.name, " made features of ", made.shape(), " for ",
            wanted.rows, " tokens");
    return made;
  }

  void check_shapes(const Pass<Backend>& pass, const Tensor<Backend>& queries, const Tensor<Backend>& keys,
                    const Tensor<Backend>& values) const {
    const Shape per_query{pass.layout.query_rows(), options_.heads * options_.head_size};
    const Shape per_key{pass.layout.key_rows() - pass.cached(), options_.kv_heads * options_.head_size};
    require(queries.shape() == per_query, "attention: the queries must be ", per_query, ", got ",
            queries.shape());
    require(keys.shape() == per_key, "attention: the keys must be ", per_key, ", got ", keys.shape());
    require(values.shape() == per_key, "attention: the values must be ", per_key, ", got ", values.shape());
    check_grid(pass.layout);
  }

  void check_grid(const Layout& layout) const {
    if (!options_.grid) return;
    const Grid& grid = *options_.grid;
    require(layout.first_position == 0, "attention: a grid starts at position 0, not ",
            layout.first_position);
    for (Index s = 0; s < layout.sequences(); ++s) {
      require(layout.key_count(s) == grid.tokens(), "attention: a grid of ", grid.rows, " x ", grid.cols,
              grid.class_token ? " with a class token" : "", " has ", grid.tokens(), " tokens, got ",
              layout.key_count(s));
    }
    for (const Index p : layout.query_positions())
      require(0 <= p && p < grid.tokens(), "attention: position ", p, " is outside a grid of ", grid.tokens(),
              " tokens");
  }

  AttentionOptions options_;
  DropoutSite dropout_;
  std::vector<EncodingPart<Backend>> parts_;
  std::shared_ptr<const void> identity_ = std::make_shared<char>();  // tells a cache whose it is
};

/// Heads with their four projections.
template <class Backend>
class ProjectedHeads {
 public:
  ProjectedHeads(const Scope<Backend>& scope, const AttentionOptions& options,
                 const AnyEncoding<Backend>& encoding, Index layers)
      : heads_(scope, options, encoding, layers),
        query_(scope.child("query"), projection(heads_.options().heads)),
        key_(scope.child("key"), projection(heads_.options().kv_heads)),
        value_(scope.child("value"), projection(heads_.options().kv_heads)),
        output_(scope.child("output"),
                {heads_.options().heads * heads_.options().head_size, heads_.options().width, options.bias}) {
  }

  const Heads<Backend>& heads() const { return heads_; }

  Tensor<Backend> operator()(const Pass<Backend>& pass, const Tensor<Backend>& query_input,
                             const Tensor<Backend>& key_input) const {
    // In statements, since the order of the operations decides the rounding of the input's gradient.
    const auto queries = query_(pass.tape, query_input);
    const auto keys = key_(pass.tape, key_input);
    const auto values = value_(pass.tape, key_input);
    return output_(pass.tape, heads_.attend(pass, queries, keys, values, key_input));
  }

 private:
  LinearOptions projection(Index heads) const {
    return {heads_.options().width, heads * heads_.options().head_size, heads_.options().bias};
  }

  Heads<Backend> heads_;
  Linear<Backend> query_, key_, value_, output_;
};

}  // namespace attnpos::detail
