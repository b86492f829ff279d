#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "attnpos/core/layout.hpp"
#include "attnpos/core/tape.hpp"
#include "attnpos/kernel/sequences.hpp"

namespace attnpos {

/// A place in a model that drops out. Its name keeps its masks apart from those of other places.
class DropoutSite {
 public:
  DropoutSite() = default;
  DropoutSite(const std::string& name, double rate) : rate_(rate), label_(Random(0).fork(name).bits()) {
    require(rate >= 0 && rate < 1, "the dropout rate of ", name, " must be at least 0 and below 1, got ",
            rate);
  }
  double rate() const { return rate_; }
  std::uint64_t label() const { return label_; }

 private:
  double rate_ = 0;
  std::uint64_t label_ = 0;
};

namespace detail {

/// One key per query row, from the example's number and the token's position: neither the backend, the
/// threads nor the rest of the batch can change a mask.
template <class Backend>
struct DropoutKeys {
  Buffer<std::uint32_t, Backend> keys;
  double rate = 0;

  DropoutKeys() = default;
  DropoutKeys(const Tape<Backend>& tape, const Workspace<Backend>& workspace, const DropoutSite& site,
              const Layout& layout)
      : rate(site.rate()) {
    const auto& stream = tape.dropout_stream();
    if (!stream || rate == 0) return;
    std::vector<std::uint32_t> host;
    for (Index s = 0; s < layout.sequences(); ++s) {
      const Random example =
          stream->fork(site.label()).fork(static_cast<std::uint64_t>(layout.first_example + s));
      for (Index row = layout.query_offsets()[s]; row < layout.query_offsets()[s + 1]; ++row) {
        host.push_back(static_cast<std::uint32_t>(
            example.fork(static_cast<std::uint64_t>(layout.query_positions()[row])).bits()));
      }
    }
    keys = workspace.upload(host);
  }

  DropoutMask<typename Backend::Scalar> mask() const { return {keys.data(), rate}; }
};

template <class Backend>
struct Drop {
  DropoutMask<typename Backend::Scalar> mask;
  View<Backend> out;
  ConstView<Backend> x;
  ATTNPOS_HOST_DEVICE void operator()(Index r, Index c) const {
    out(r, c) = x(r, c) * mask.factor(mask.row_keys[r], c);
  }
};

}  // namespace detail

/// `x` has the layout's query rows. It passes unchanged unless the tape has dropout enabled.
template <class Backend>
Tensor<Backend> dropout(const Tape<Backend>& tape, const Tensor<Backend>& x, const DropoutSite& site,
                        const Layout& layout) {
  require(x.rows() == layout.query_rows(), "dropout: the layout has ", layout.query_rows(),
          " rows, but the input is ", x.shape());
  const detail::DropoutKeys<Backend> keys(tape, detail::workspace_of(x), site, layout);
  if (!keys.keys) return x;
  auto y = detail::result<Backend>({x}, x.shape());
  Backend::for_each(x.rows(), x.cols(),
                    detail::Drop<Backend>{keys.mask(), detail::write(y), detail::read(x)});
  detail::on_backward(y, [x = detail::without_values(x), keys](const detail::Values<Backend>& dy) {
    const auto dx = detail::reuse(dy, detail::workspace_of(x));
    Backend::for_each(x.rows(), x.cols(), detail::Drop<Backend>{keys.mask(), dx.view(), dy.view()});
    detail::add_gradient(x, dx);
  });
  return y;
}

}  // namespace attnpos
