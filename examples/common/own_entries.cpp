// The catalogue's entries for --with.
#include <set>

#include "common/catalogue.hpp"
#include "common/own_encoding.hpp"
#include "support/plugin.hpp"

namespace attnpos::examples {
namespace {

/// C++ cannot list a type's fields, so the plugin is compiled for those that `options` names.
const Plugin& compile_encoding(const UserSource& source, const Options& options) {
  std::string fields;
  for (const auto& option : options.given) fields += fmt::format("\n    ATTNPOS_OPTION({});", option.first);
  return load_plugin(source, std::string(backend_name), "common/own_encoding.hpp",
                     fmt::format("auto exported = attnpos::examples::own_encoding<{}>([](auto& policy, auto& "
                                 "options) {{{}}})",
                                 source.name, fields));
}

const OwnEncoding& encoding_in(const Plugin& plugin) {
  return *static_cast<const OwnEncoding*>(plugin.exported);
}

}  // namespace

CatalogueEntry Catalogue::own_entry(const std::string& file_and_type) {
  const UserSource source("--with", file_and_type);
  const Plugin& plugin = compile_encoding(source, {});
  const auto make = [source, checked = std::make_shared<std::set<std::string>>()](
                        const Variant&, const EncodingRequest& request) {
    const OwnEncoding& own = encoding_in(compile_encoding(source, request.options));
    const AttentionOptions kind{.width = 12,
                                .heads = request.heads,
                                .kv_heads = request.kv_heads,
                                .head_size = request.head_size,
                                .causal = !request.grid,
                                .grid = request.grid};
    Encoding encoding = own.make(request.options, cpu_info().threads);
    const std::string key = to_text(request.options.text(), " ", kind.heads, " ", kind.kv_heads, " ",
                                    kind.head_size, " ", kind.grid.value_or(Grid{}));
    if (checked->insert(key).second) say("{}", own.check(request.options, kind));
    return encoding;
  };
  return {.name = encoding_in(plugin).name,
          .make = make,
          .with = source.text(),
          .fingerprint = plugin.fingerprint + " " + source.name};
}

}  // namespace attnpos::examples
