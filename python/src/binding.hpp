#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <memory>

#include "attnpos/kernel.hpp"
#include "tensors.hpp"

// kernel.hpp for attnpos/kernel.py. The names are those of its Call, CompiledRule and RuleInput, and of
// attnpos/problem.py.
namespace attnpos::python {

template <class Backend>
constexpr bool on_cpu = std::is_same_v<Backend, Cpu<detail::ScalarOf<Backend>>>;

/// The tensors of a call, and their gradients, by their places.
class Tensors {
 public:
  Tensors(nb::handle values, nb::handle gradients)
      : values_(tensors_in(values)), gradients_(tensors_in(gradients)) {}

  const Tensor& operator[](nb::handle place) const { return values_.at(whole_of(place)); }
  bool has_double() const {
    return std::ranges::any_of(values_, [](const Tensor& x) { return x.type == kernel::Type::float64; });
  }

  kernel::View value(nb::handle place, std::span<const std::size_t> axes = {}) const {
    return view_at(values_, place, axes);
  }
  kernel::MutableView gradient(nb::handle place, std::span<const std::size_t> axes = {}) const {
    return gradients_.empty() ? kernel::MutableView{} : view_at(gradients_, place, axes);
  }

  template <class T>
  kernel::List<T> list(nb::handle place, const char* name) {
    if (place.is_none()) return {};
    const Entries entries = keep(place);
    require(entries.bytes == sizeof(T), name, " needs entries of ", sizeof(T), " bytes, got ", entries.bytes);
    return {static_cast<const T*>(entries.data), entries.count};
  }
  kernel::Wholes wholes(nb::handle place, const char* name) {
    if (place.is_none()) return {};
    const Entries entries = keep(place);
    if (entries.bytes == 8) return {static_cast<const std::int64_t*>(entries.data), entries.count};
    require(entries.bytes == 4, name, " needs entries of 4 or 8 bytes, got ", entries.bytes);
    return {static_cast<const std::int32_t*>(entries.data), entries.count};
  }

 private:
  static kernel::MutableView view_at(const std::vector<Tensor>& all, nb::handle place,
                                     std::span<const std::size_t> axes) {
    return place.is_none() ? kernel::MutableView{} : all.at(whole_of(place)).view(axes);
  }
  Entries keep(nb::handle place) {
    return entries_of(contiguous_.emplace_back(result_of((*this)[place].object, "contiguous"_name)));
  }

  std::vector<Tensor> values_, gradients_;
  std::vector<nb::object> contiguous_;
};

/// Those of Call.run.
struct Arguments {
  nb::handle call;
  Tensors tensors;
  bool saves;
  nb::handle lse, output, saved, output_gradient;

  bool in_double() const {
    for (const nb::handle rule : field<nb::tuple>(call, "rules"_name)) {
      if (field<bool>(rule, "asks_for_double"_name)) return true;
    }
    return tensors.has_double();
  }
};

/// Room for one pass. A little of it on a CPU is no tensor, which would take as long to make as to use.
class Scratch {
 public:
  Scratch(const Tensor& beside, bool is_on_cpu, std::size_t count) {
    constexpr std::size_t little = std::size_t{1} << 20;
    if (is_on_cpu && count <= little) {
      own_ = std::make_unique_for_overwrite<std::byte[]>(count);
      bytes_ = {own_.get(), count};
    } else {
      tensor_ = new_bytes(beside, is_on_cpu, count);
      bytes_ = bytes_in(tensor_);
    }
  }

  kernel::Bytes bytes() const { return bytes_; }

 private:
  std::unique_ptr<std::byte[]> own_;
  nb::object tensor_;
  kernel::Bytes bytes_;
};

inline kernel::InputKind kind_named(std::string_view name) {
  for (int n = 0; n <= static_cast<int>(kernel::InputKind::indexed_wholes); ++n) {
    if (const auto kind = static_cast<kernel::InputKind>(n); name == detail::name_of(kind)) return kind;
  }
  throw_error("a rule has no input of the kind ", name);
}

/// 0 on a GPU.
template <class Backend>
Address sweep_of(nb::handle rule) {
  if constexpr (!on_cpu<Backend>) return 0;
  const nb::handle scalar = std::is_same_v<Backend, Cpu<double>> ? "double"_name : "float"_name;
  return nb::cast<Address>(rule.attr("sweep_address"_name)(scalar));
}

/// The bytes of its struct: see attnpos/source.py.
template <class S>
std::shared_ptr<std::vector<std::int64_t>> members_of(nb::handle rule) {
  auto all =
      std::make_shared<std::vector<std::int64_t>>(field<std::vector<std::int64_t>>(rule, "wholes"_name));
  const auto reals = field<std::vector<double>>(rule, "members"_name);
  const std::vector<S> constants(reals.begin(), reals.end());
  const std::size_t wholes = all->size(), bytes = constants.size() * sizeof(S);
  all->resize(wholes + (bytes + 7) / 8);
  std::memcpy(all->data() + wholes, constants.data(), bytes);
  return all;
}

/// `next_place()` gives that of the next of the rules' tensors.
template <class Backend>
void add_rule(nb::handle rule, const auto& next_place, const Tensors& tensors,
              kernel::ProblemOn<Backend>& problem, kernel::Gradients& gradients) {
  using S = detail::ScalarOf<Backend>;
  const auto members = members_of<S>(rule);
  kernel::Term<Backend>& term = problem.terms.emplace_back();
  term.kind = detail::TermKind::rule;
  term.code = detail::Engine<Backend>::template code<detail::TermKind::rule>();
  term.rule = {.rule = {members, members->data()},
               .bytes = members->size() * sizeof(std::int64_t),
               .sums = field<bool>(rule, "sums"_name),
               .weights = field<bool>(rule, "softmax"_name) ? Weights::softmax : Weights::exp,
               .sweep = at<void(const void*, const detail::RuleCalls<S>&)>(sweep_of<Backend>(rule))};
  std::vector<kernel::MutableView>& own = gradients.terms.emplace_back();
  const auto next_view = [&](std::span<const std::size_t> axes) {
    const nb::object place = next_place();
    own.push_back(tensors.gradient(place, axes));
    return tensors.value(place, axes);
  };
  for (const nb::handle input : field<nb::list>(rule, "inputs"_name)) {
    const auto axes = field<std::vector<std::size_t>>(input, "axes"_name);
    const bool is_product = field<bool>(input, "is_product"_name);
    term.inputs.push_back({.kind = kind_named(field<std::string_view>(input, "kind"_name)),
                           .first = is_product ? next_view({}) : next_view(axes),
                           .second = is_product ? next_view(axes) : kernel::View{},
                           .scale = field<double>(input, "scale"_name)});
  }
}

template <class Backend>
kernel::ProblemOn<Backend> problem_of(nb::handle call, Tensors& tensors, kernel::Gradients& gradients) {
  const nb::object given = call.attr("problem"_name);
  const nb::object queries = given.attr("queries"_name), keys = given.attr("keys"_name),
                   values = given.attr("values"_name), sink = given.attr("sink"_name);
  const kernel::Wholes offsets = tensors.wholes(given.attr("cu_seqlens"_name), "cu_seqlens");
  kernel::ProblemOn<Backend> problem{
      .queries = tensors.value(queries),
      .keys = tensors.value(keys),
      .values = tensors.value(values),
      .causal = field<bool>(given, "causal"_name),
      .window = field<std::optional<Index>>(given, "window"_name).value_or(0),
      .scale = field<double>(call, "scale"_name),
      .key_lengths = tensors.wholes(given.attr("key_lengths"_name), "key_lengths"),
      .query_offsets = offsets,
      .key_offsets = offsets,
      .key_mask = tensors.list<bool>(given.attr("key_mask"_name), "key_mask"),
      .masks_queries = field<bool>(given, "masks_queries"_name),
      .dropout = {.rate = field<double>(given, "dropout_p"_name),
                  .keys = tensors.list<std::uint32_t>(given.attr("dropout_keys"_name), "dropout_keys")},
      .sink = tensors.value(sink)};
  gradients = {.queries = tensors.gradient(queries),
               .keys = tensors.gradient(keys),
               .values = tensors.gradient(values),
               .sink = tensors.gradient(sink),
               .overwrite = true};
  const nb::object inputs = given.attr("inputs"_name);
  std::size_t taken = 0;
  const auto next_place = [&] { return nb::object(inputs[taken++]); };
  for (const nb::handle rule : field<nb::tuple>(call, "rules"_name))
    add_rule(rule, next_place, tensors, problem, gradients);
  if (const nb::object revealed = call.attr("revealed"_name); !revealed.is_none()) {
    problem.weights = Tensor(revealed.attr("weights"_name)).view();
    for (std::size_t n = 0; n < problem.terms.size(); ++n) {
      problem.terms[n].steps = Tensor(nb::object(revealed.attr("steps"_name)[n])).view();
      problem.terms[n].sums = Tensor(nb::object(revealed.attr("sums"_name)[n])).view();
    }
  }
  return problem;
}

inline Tensor new_output(const Tensor& queries, bool is_on_cpu, Index size) {
  static const nb::handle layout_of = imported("attnpos.kernel", {"output_layout"});
  const auto layout = nb::cast<nb::tuple>(layout_of(queries.shape, queries.strides, size));
  return {queries, is_on_cpu, queries.dtype, layout[0], layout[1]};
}

/// `prepare(problem)` may finish the problem, and `approve(sizes)` refuse it. Gives the output, and the saved
/// tensor or None.
template <class Backend>
nb::tuple run(Arguments& given, const auto& prepare, const auto& approve) {
  kernel::Gradients gradients;
  kernel::ProblemOn<Backend> problem = problem_of<Backend>(given.call, given.tensors, gradients);
  prepare(problem);
  static constexpr std::size_t by_query[] = {0, 1, 2};
  if (given.output_gradient.is_none()) problem.lse = Tensor(given.lse).view(by_query);
  if (!given.output_gradient.is_none()) gradients.of_lse = Tensor(given.lse).view(by_query);
  const Tensor& queries = given.tensors[given.call.attr("problem"_name).attr("queries"_name)];
  const Tensor result = given.output.is_none()
                            ? new_output(queries, on_cpu<Backend>, problem.values.shape.size)
                            : Tensor(given.output);
  const kernel::MutableView output = result.view(), output_gradient = Tensor(given.output_gradient).view();
  const kernel::Pass pass = output_gradient ? kernel::Pass::backward : kernel::Pass::forward;
  kernel::Context context{.threads = field<int>(given.call, "threads"_name)};
  if (const nb::object tiles = given.call.attr("tiles"_name); !tiles.is_none())
    context.tiles = static_cast<kernel::TileCount*>(data_of(tiles));
  const detail::Plan<Backend> plan(problem);
  const kernel::Sizes sizes = plan.sizes_of(pass, context);
  approve(sizes);

  const Scratch scratch(queries, on_cpu<Backend>, sizes.scratch);
  context.scratch = scratch.bytes();
  nb::object saved = nb::borrow(given.saved);
  // malloc maps larger blocks anew each time, and their page faults cost more than weighing again.
  const std::size_t room = sizes.most_saved <= std::size_t{16} << 20 ? sizes.most_saved : sizes.saved;
  if (given.saves && room > 0) saved = new_bytes(queries, on_cpu<Backend>, room);
  const kernel::Bytes saved_bytes = bytes_in(saved);
  {
    std::optional<nb::gil_scoped_release> others_go_on;
    if (on_cpu<Backend>) others_go_on.emplace();
    if (pass == kernel::Pass::forward) plan.forward(output, saved_bytes, context);
    if (pass == kernel::Pass::backward)
      plan.backward(output, output_gradient, saved_bytes, gradients, context);
  }
  return nb::make_tuple(result.object, saved);
}

inline void define_run(nb::module_& module, nb::tuple (*body)(Arguments&)) {
  module.def(
      "run",
      [body](nb::handle call, nb::handle tensors, bool saves, nb::handle lse, nb::handle output,
             nb::handle saved, nb::handle output_gradient, nb::handle gradients) {
        try {
          Arguments given{call, {tensors, gradients}, saves, lse, output, saved, output_gradient};
          return body(given);
        } catch (const Error& error) {
          throw nb::value_error(error.what());
        }
      },
      nb::arg("call"), nb::arg("tensors"), nb::arg("saves"), nb::arg("lse").none(), nb::arg("output").none(),
      nb::arg("saved").none(), nb::arg("output_gradient").none(), nb::arg("gradients"));
}

}  // namespace attnpos::python
