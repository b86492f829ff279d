#pragma once

#include <functional>
#include <string>

#include "attnpos/attnpos.hpp"
#include "common/options.hpp"
#include "support/backend.hpp"

// What --with compiles a user's header with. The plugin has its own copy of the kernels.
namespace attnpos::examples {

/// A PyTorch module's come only from its own `detach`, so they are meant.
enum class WrongGradients { refused, noted };

struct OwnEncoding {
  std::string name;
  std::function<AnyEncoding<Backend>(Options&, int threads)> make;
  /// check_encoding's verdict. It throws if the encoding fails in what the experiment uses.
  std::function<std::string(Options&, const AttentionOptions&, WrongGradients)> check;
};

std::string require_sound(const std::string& name, const AnyEncoding<Cpu<double>>& encoding,
                          const AnyEncoding<Cpu<float>>& in_float, const AttentionOptions& kind,
                          WrongGradients wrong_gradients);

/// `read(policy, options)` sets the fields that are options.
template <class Policy, class Read>
OwnEncoding own_encoding(Read read) {
  static_assert(std::is_default_constructible_v<Policy>,
                "--with: the type needs a default value for each field");
  static_assert(
      requires { std::string(Policy::name); },
      "--with: the type needs `static constexpr std::string_view name`");
  const auto configured = [read](Options& options) {
    Policy policy{};
    read(policy, options);
    options.require_all_known();
    return policy;
  };
  return {std::string(Policy::name),
          [configured](Options& options, int threads) {
            set_threads(threads);
            return AnyEncoding<Backend>(configured(options));
          },
          [configured](Options& options, const AttentionOptions& kind, WrongGradients wrong_gradients) {
            const Policy policy = configured(options);
            return require_sound(options.text(), policy, policy, kind, wrong_gradients);
          }};
}

}  // namespace attnpos::examples
