#pragma once

#include <map>
#include <string>
#include <vector>

#include "attnpos/attention/options.hpp"
#include "common/options.hpp"
#include "support/plugin.hpp"

namespace attnpos::examples {

/// A PyTorch module of --with. `attnpos.export` writes it as C++, which then goes the way of any user's
/// header.
class PythonSource {
 public:
  explicit PythonSource(UserSource source);

  const std::string& name() const { return about_.name; }
  const std::string& fingerprint() const { return about_.fingerprint; }

  /// The header and the type that stand for it, with these options and in such a layer.
  const UserSource& exported(const Options& options, const AttentionOptions& layer);

 private:
  struct Description {
    std::string name, type, fingerprint;
    bool reads_trained_length;
  };

  std::string answer_to(const std::vector<std::string>& arguments) const;
  Description described() const;

  UserSource source_;
  Description about_;
  std::map<std::vector<std::string>, UserSource> exported_;  // by the exporter's arguments
};

}  // namespace attnpos::examples
