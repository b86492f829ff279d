// The catalogue's entries for --with.
#include <set>

#include "common/catalogue.hpp"
#include "common/own_encoding.hpp"
#include "common/python_source.hpp"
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

std::string name_of_kind(const AttentionOptions& kind) {
  return to_text(" ", kind.heads, " ", kind.kv_heads, " ", kind.head_size, " ", kind.grid.value_or(Grid{}));
}

/// What it becomes depends on the layer's sizes, which only the layer knows.
struct PythonEncoding {
  struct Shared {
    PythonSource source;
    std::set<std::string> checked = {};
  };

  std::shared_ptr<Shared> shared;
  Options options;

  void add_parts(EncodingBuilder<Backend>& builder) const {
    const AttentionOptions& layer = builder.attention();
    const UserSource& header = shared->source.exported(options, layer);
    const OwnEncoding& own = encoding_in(compile_encoding(header, {}));
    Options none{options.text()};  // they are the header's defaults
    const AttentionOptions kind{.width = layer.width,
                                .heads = layer.heads,
                                .kv_heads = layer.kv_heads,
                                .head_size = layer.head_size,
                                .causal = layer.causal,
                                .grid = layer.grid,
                                .trained_length = layer.trained_length};
    if (shared->checked.insert(header.text() + name_of_kind(kind)).second)
      say("{}", own.check(none, kind, WrongGradients::noted));
    builder.add(own.make(none, cpu_info().threads));
  }
};

CatalogueEntry python_entry(const UserSource& source) {
  const auto shared = std::make_shared<PythonEncoding::Shared>(PythonEncoding::Shared{PythonSource(source)});
  return {.name = shared->source.name(),
          .make = [shared](const Variant&, const EncodingRequest& request) -> Encoding {
            request.options.offered = request.options.given;  // the exporter refuses those that it lacks
            return PythonEncoding{shared, request.options};
          },
          .with = source.text(),
          .fingerprint = shared->source.fingerprint() + " " + source.name};
}

}  // namespace

CatalogueEntry Catalogue::own_entry(const std::string& file_and_type) {
  const UserSource source("--with", file_and_type);
  if (source.file.extension() == ".py") return python_entry(source);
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
    if (checked->insert(request.options.text() + name_of_kind(kind)).second)
      say("{}", own.check(request.options, kind, WrongGradients::refused));
    return encoding;
  };
  return {.name = encoding_in(plugin).name,
          .make = make,
          .with = source.text(),
          .fingerprint = plugin.fingerprint + " " + source.name};
}

}  // namespace attnpos::examples
