#include "common/catalogue.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "attnpos/encodings/combine.hpp"

namespace attnpos::examples {
namespace {

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

/// Reads option=value,...
void read_options(std::string_view list, Options& options) {
  std::istringstream items{std::string(list)};
  for (std::string item; std::getline(items, item, ',');) {
    const std::size_t equals = std::min(item.find('='), item.size());
    const std::string name(without_spaces(std::string_view(item).substr(0, equals)));
    const std::string value(without_spaces(std::string_view(item).substr(std::min(equals + 1, item.size()))));
    const bool is_name =
        !name.empty() && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
        std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
    require(is_name && !value.empty(), "--encoding: expected option=value in ", options.encoding, "(", list,
            ")");
    require(options.given.emplace(name, value).second, "--encoding: ", options.encoding, " has ", name,
            " twice");
  }
}

}  // namespace

void Catalogue::add(CatalogueEntry entry) {
  const auto same = std::ranges::find(entries_, entry.name, &CatalogueEntry::name);
  (same == entries_.end() ? entries_.emplace_back() : *same) = std::move(entry);
}

Words Catalogue::add_own(const Words& with) {
  Words added;
  for (const std::string& file_and_type : with) {
    CatalogueEntry entry = own_entry(file_and_type);
    require(!entry.name.empty() && entry.name != "all" && entry.name == without_spaces(entry.name),
            "--with: ", entry.with, " cannot be named \"", entry.name, "\"");
    if (const auto same = std::ranges::find(entries_, entry.name, &CatalogueEntry::name);
        same != entries_.end()) {
      if (same->with == entry.with) continue;
      require(same->with.empty(), "--with: ", same->with, " and ", entry.with, " are both named ",
              entry.name);
      say("{} replaces the built-in {}", entry.with, entry.name);
    }
    added.push_back(entry.name);
    add(std::move(entry));
  }
  return added;
}

Words Catalogue::names() const {
  Words names;
  for (const CatalogueEntry& entry : entries_) names.push_back(entry.name);
  return names;
}

bool Catalogue::parse(Flags& flags, int argc, const char* const* argv) {
  if (!flags.parse(argc, argv)) return false;
  const Words own = add_own(flags.common().with);
  if (flags.given("with") && !flags.given("encoding")) flags.add_encodings(own);
  if (flags.common().list_encodings) fmt::print("{}", listing());
  return !flags.common().list_encodings;
}

std::string Catalogue::listing() const {
  std::string text;
  for (const CatalogueEntry& entry : entries_) {
    Options options{entry.name};
    if (entry.with.empty()) entry.make({entry.name}, {{.tokens = 1024, .head_size = 64}, options});
    Words notes;
    for (const auto& option : options.offered) notes.push_back(option.first);
    if (!entry.default_sharing.empty()) notes.emplace_back("--sharing");
    if (entry.has_forms) notes.emplace_back("--form");
    if (!entry.with.empty()) notes.push_back("the fields of " + entry.with);
    text += notes.empty() ? entry.name + "\n" : fmt::format("{:<25} {}\n", entry.name, fmt::join(notes, " "));
  }
  return text;
}

Catalogue::Part Catalogue::take_part(std::string_view& text) const {
  text = without_spaces(text);
  // The longest name that fits: a user's may hold any of the signs.
  const CatalogueEntry* found = nullptr;
  for (const CatalogueEntry& entry : entries_) {
    if (!text.starts_with(entry.name) || (found != nullptr && found->name.size() > entry.name.size()))
      continue;
    const std::string_view rest = without_spaces(text.substr(entry.name.size()));
    if (rest.empty() || rest.find_first_of(",+(") == 0) found = &entry;
  }
  if (found == nullptr) {
    throw_error(fmt::format("--encoding: \"{}\" is not one of {}", text.substr(0, text.find_first_of(",+(")),
                            fmt::join(names(), ", ")));
  }
  Part part{found, {found->name}};
  text = without_spaces(text.substr(found->name.size()));
  if (!text.starts_with('(')) return part;
  const std::size_t end = text.find(')');
  require(end != std::string_view::npos, "--encoding: ", found->name, text, " lacks its closing bracket");
  read_options(text.substr(1, end - 1), part.options);
  text = without_spaces(text.substr(end + 1));
  return part;
}

std::vector<Catalogue::Parts> Catalogue::encodings_in(std::string_view text) const {
  std::vector<Parts> encodings(1);
  for (;; text.remove_prefix(1)) {
    encodings.back().push_back(take_part(text));
    if (text.empty()) return encodings;
    require(text[0] == ',' || text[0] == '+', "--encoding: expected , or + before ", text);
    if (text[0] == ',') encodings.emplace_back();
  }
}

std::vector<Variant> Catalogue::variants(const CommonFlags& flags) const {
  Words pieces;  // the flag was split at every comma, also among options
  for (const std::string& piece : flags.encodings) {
    for (const std::string& name : piece == "all" ? names() : Words{piece}) pieces.push_back(name);
  }
  std::vector<Variant> all;
  for (const Parts& parts : encodings_in(fmt::format("{}", fmt::join(pieces, ",")))) {
    Variant variant;
    Words sharings{""};
    Words forms{""};
    for (const auto& [entry, options] : parts) {
      variant.encoding += (variant.encoding.empty() ? "" : "+") + options.text();
      if (sharings.front().empty() && !entry->default_sharing.empty())
        sharings = flags.sharings.empty() ? Words{entry->default_sharing} : flags.sharings;
      if (entry->has_forms) forms = flags.forms;
      if (!entry->with.empty()) variant.with.push_back(entry->with);
    }
    variant.sources = fingerprint(variant.encoding);
    for (const std::string& form : forms) {
      for (const std::string& sharing : sharings) {
        variant.form = form;
        variant.sharing = sharing;
        if (std::find(all.begin(), all.end(), variant) == all.end()) all.push_back(variant);
      }
    }
  }
  const auto unused = [&](std::string Variant::*part) {
    return std::all_of(all.begin(), all.end(),
                       [&](const Variant& variant) { return (variant.*part).empty(); });
  };
  if (!flags.sharings.empty() && unused(&Variant::sharing))
    say("--sharing applies to none of these encodings");
  if (flags.forms != Words{"vector"} && unused(&Variant::form))
    say("--form applies to none of these encodings");
  for (const CatalogueEntry& entry : entries_) {
    const auto uses = [&](const Variant& variant) {
      return std::ranges::count(variant.with, entry.with) > 0;
    };
    if (!entry.with.empty() && std::ranges::none_of(all, uses))
      say("--encoding leaves out {}, which --with added", entry.name);
  }
  return all;
}

std::string Catalogue::fingerprint(const std::string& encoding) const {
  std::string all;
  const std::vector<Parts> encodings = encodings_in(encoding);
  for (const Part& part : encodings.front()) {
    if (!part.entry->with.empty()) all += part.entry->fingerprint;
  }
  return all;
}

Encoding Catalogue::make(const Variant& variant, const EncodingSizes& sizes) const {
  CombineAny<Backend> joined;
  std::vector<Parts> encodings = encodings_in(variant.encoding);
  for (auto& [entry, options] : encodings.front()) {
    joined.parts.push_back(entry->make(variant, {sizes, options}));
    options.require_all_known();
  }
  return joined;
}

}  // namespace attnpos::examples
