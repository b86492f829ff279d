#pragma once

#include <string>
#include <utility>

#include "attnpos/attention/hooks.hpp"
#include "attnpos/attention/pass.hpp"
#include "attnpos/ops/running_sum.hpp"

namespace attnpos::detail {

/// A tensor of the fresh tokens, and the same with the cached ones before them.
template <class Backend>
struct PerKey {
  Tensor<Backend> fresh = {}, all = {};
};

/// Serves one call of one encoding's hook.
template <class Backend>
class HookCall final : public HookSource<Backend> {
 public:
  /// `slot` names the call in the cache. With `every_token`, the hook's rows are all the fresh tokens.
  HookCall(const Pass<Backend>& pass, const std::string& encoding, std::string slot, bool every_token,
           PerKey<Backend> features = {}, Tensor<Backend> fresh_keys = {},
           Positions takes = Positions::places)
      : pass_(pass),
        encoding_(encoding),
        slot_(std::move(slot)),
        every_token_(every_token),
        features_(std::move(features)),
        keys_{std::move(fresh_keys)},
        takes_(takes) {}

  Tensor<Backend> features(Role role) override {
    require(static_cast<bool>(features_.all), encoding_,
            " asks for its features, but has no token_features before this hook");
    return role == Role::queries ? query_rows(features_.all) : features_.fresh;
  }

  Tensor<Backend> query_rows(const Tensor<Backend>& per_key) const override {
    require(pass_.queries_among_keys, encoding_,
            " reads its queries' own tokens, so it is for self-attention only");
    require(per_key.rows() == pass_.layout.key_rows(), encoding_, " asks for the queries' rows of ",
            per_key.shape(), ", but there are ", pass_.layout.key_rows(), " keys");
    return pass_.query_rows(per_key, 0);
  }

  bool has_positions() const override { return pass_.key_positions || pass_.query_positions; }
  bool takes_real_positions() const override { return takes_ == Positions::real; }
  std::vector<double> positions(Role role) const override {
    return role == Role::queries ? pass_.positions_of_queries() : pass_.positions_of_keys();
  }

  Tensor<Backend> plain_keys() override {
    if (!keys_.all)
      keys_.all = pass_.cache ? pass_.cache->extend(slot_ + " plain keys", keys_.fresh) : keys_.fresh;
    return keys_.all;
  }

  Tensor<Backend> running_sum(const Tensor<Backend>& x) override {
    const std::string name = next_slot("running_sum", x);
    if (pass_.cache == nullptr) return attnpos::running_sum(x, pass_.layout);
    auto sums = attnpos::running_sum(x, Layout::packed({x.rows()}));
    if (const auto before = pass_.cache->last(name, workspace_of(x))) sums = sums + before;
    pass_.cache->extend(name, sums);
    return sums;
  }

  Tensor<Backend> earlier(const Tensor<Backend>& x, Index steps) override {
    const std::string name = next_slot("earlier", x);
    checked_size("earlier: the number of steps", steps, 0);
    if (pass_.cache != nullptr) pass_.cache->window = larger(pass_.cache->window, steps);
    const auto all = pass_.cache ? pass_.cache->extend(name, x) : x;
    const Indices places = pass_.layout.key_positions();
    Indices from;
    Indices to;
    for (Index row = pass_.cached(); row < all.rows(); ++row) {
      if (places[row] < steps) continue;
      from.push_back(row - steps);
      to.push_back(row - pass_.cached());
    }
    return segment_sum(take_rows(all, from), to, x.rows());
  }

 private:
  std::string next_slot(const char* function, const Tensor<Backend>& x) {
    require(
        every_token_, encoding_, " calls ", function,
        " on queries, which may be only some of the tokens; call it in token_features, and read features()");
    require(x.rows() == pass_.fresh_rows(), encoding_, " calls ", function, " on ", x.shape(), " for ",
            pass_.fresh_rows(), " tokens");
    return to_text(slot_, " ", function, " ", ++calls_);
  }

  const Pass<Backend>& pass_;
  const std::string& encoding_;
  std::string slot_;
  bool every_token_;
  PerKey<Backend> features_;
  PerKey<Backend> keys_;
  Positions takes_;
  Index calls_ = 0;
};

}  // namespace attnpos::detail
