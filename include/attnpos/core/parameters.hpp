#pragma once

#include <functional>
#include <map>
#include <memory>
#include <new>
#include <string>
#include <utility>
#include <vector>

#include "attnpos/core/random.hpp"
#include "attnpos/core/settings.hpp"
#include "attnpos/core/tensor.hpp"

namespace attnpos {

/// Gives a parameter's first value at a column, drawing from the parameter's own stream.
using Initializer = std::function<double(Random& random, Index column)>;

namespace init {

inline Initializer constant(double value) {
  return [value](Random&, Index) { return value; };
}
inline Initializer normal(double deviation) {
  return [deviation](Random& random, Index) { return deviation * random.normal(); };
}
/// Uniform within +-limit.
inline Initializer uniform(double limit) {
  return [limit](Random& random, Index) { return limit * (2 * random.uniform() - 1); };
}
/// Evenly from `first` to `last` over each run of `columns` columns; a single column gets the middle.
inline Initializer spread(double first, double last, Index columns) {
  return [=](Random&, Index column) {
    const double along =
        columns > 1 ? static_cast<double>(column % columns) / static_cast<double>(columns - 1) : 0.5;
    return first + (last - first) * along;
  };
}

}  // namespace init

template <class Backend>
class Scope;

/// A handle to a named, learned matrix. Its gradients live on a tape, so a forward and a backward pass
/// leave the model untouched.
template <class Backend>
class Parameter {
 public:
  Parameter() = default;
  Parameter(std::string name, const Tensor<Backend>& value) : name_(std::move(name)) {
    detail::TensorState<Backend> state = detail_state(value);
    if (!state.revision) state.revision = std::make_shared<detail::Revision>(detail::Revision{name_, {}});
    value_ = std::make_shared<Tensor<Backend>>(std::move(state));
  }
  Parameter(const Parameter& other) : name_(other.name_), value_(other.value_) {}

  /// Assigned to a model's own entry, as `parameters().at(name)` gives it, the model's layers use `other`'s
  /// memory from then on, and its trainers write there.
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment)
  [[gnu::noinline]] Parameter& operator=(const Parameter& other) {
    if (!listed_) {
      name_ = other.name_;
      value_ = other.value_;
    } else if (value_ != other.value_) {
      const detail::TensorState<Backend>&own = detail_state(value()), &given = detail_state(other.value());
      require(other.shape() == shape() && given.values.stride == shape().cols, "parameter ", name_, " is ",
              shape(), " without gaps, but was given ", other.shape(), " with a stride of ",
              given.values.stride);
      require(given.revision->of_model != own.revision->of_model, "parameter ", name_,
              " cannot share the memory of ", other.name_, ", in the same model");
      own.revision->advance();
      *value_ = Tensor<Backend>(detail::TensorState<Backend>{given.values, {}, {}, own.revision});
    }
    return *this;
  }

  explicit operator bool() const { return static_cast<bool>(value()); }
  const std::string& name() const { return name_; }
  Shape shape() const { return value().shape(); }

  /// The values as a constant. To differentiate through them, use `Tape::use`.
  const Tensor<Backend>& value() const {
    static const Tensor<Backend> absent;
    return value_ ? *value_ : absent;
  }

  /// A frozen parameter is a constant to every tape: it gets no gradient and no optimiser state.
  void freeze(bool frozen = true) {
    require(static_cast<bool>(*this), "an absent parameter cannot be frozen");
    detail_state(value()).revision->frozen = frozen;
  }
  bool frozen() const { return *this && detail_state(value()).revision->frozen.value_or(false); }

  template <class Derived>
  void assign(const Eigen::DenseBase<Derived>& matrix) {
    const Shape given{matrix.rows(), matrix.cols()};
    require(given == shape(), "parameter ", name_, " is ", shape(), ", but was given ", given);
    const Tensor<Backend> source(matrix);
    Backend::copy(detail::revise(value()), detail::read(source));
  }

 private:
  friend class Scope<Backend>;

  std::string name_;
  std::shared_ptr<Tensor<Backend>> value_;
  bool listed_ = false;  // this handle is the entry in its model
};

/// A parameter's first values row by row, as from a file, or none to leave it to its initializer.
template <class Backend>
using StoredValues =
    std::function<std::vector<typename Backend::Scalar>(const std::string& name, Shape shape)>;

namespace detail {

/// Shared, so that scopes, layers and trainers follow a model that is moved.
template <class Backend>
struct ParameterStore {
  std::map<std::string, Parameter<Backend>> by_name;
  Settings settings;
  std::map<std::string, std::map<std::string, Index>> numbers;  // by kind and scope: see Scope::number_among
  std::map<std::string, Index> makers;  // of each parameter, the number of the root that it was made under
  Index roots = 0;
  std::shared_ptr<std::atomic<Index>> changes = std::make_shared<std::atomic<Index>>(0);
  bool replaced = false;  // its model was assigned another
  Workspace<Backend> workspace = Workspace<Backend>::lasting();
};

}  // namespace detail

/// A model's parameters in the order of their names, and the settings that they belong to.
template <class Backend>
class Parameters {
 public:
  Parameters() = default;
  Parameters(Parameters&&) noexcept = default;
  Parameters& operator=(Parameters&& other) noexcept {
    if (store_ && store_ != other.store_) store_->replaced = true;
    store_ = std::move(other.store_);
    return *this;
  }

  auto begin() const { return std::as_const(store().by_name).begin(); }
  auto end() const { return std::as_const(store().by_name).end(); }
  auto begin() { return store().by_name.begin(); }
  auto end() { return store().by_name.end(); }
  bool contains(const std::string& name) const { return store().by_name.contains(name); }
  const Parameter<Backend>& at(const std::string& name) const { return find(name); }
  Parameter<Backend>& at(const std::string& name) { return find(name); }
  const Settings& settings() const { return store().settings; }

  /// A second handle to the same parameters, those made later included.
  Parameters share() {
    store();
    return Parameters(store_);
  }

  /// Freezes those whose names `chosen` accepts, and thaws the others.
  void freeze(const std::function<bool(const std::string&)>& chosen) {
    for (auto& [name, parameter] : *this) parameter.freeze(chosen(name));
  }

  /// Handles to those that are not frozen now, with all the settings. Their checkpoint holds no others.
  Parameters trainable() {
    Parameters part;
    part.store().settings = settings();
    part.store().changes = store().changes;
    for (const auto& [name, parameter] : *this) {
      if (!parameter.frozen()) part.store().by_name.emplace(name, parameter);
    }
    return part;
  }

  /// The number of learned numbers.
  Index count() const {
    Index total = 0;
    for (const auto& [name, parameter] : *this) total += parameter.value().size();
    return total;
  }

  /// Takes the values of a model of the same structure, on any backend.
  template <class OtherBackend>
  void copy_from(const Parameters<OtherBackend>& other) {
    for (const auto& [name, source] : other) {
      require(at(name).shape() == source.shape(), "parameter ", name, " is ", at(name).shape(),
              ", but the source's is ", source.shape());
    }
    for (const auto& [name, target] : *this)
      require(other.contains(name), "the source has no parameter ", name);
    for (const auto& [name, ours] : settings()) {
      const auto theirs = other.settings().find(name);
      if (!name.ends_with(".grid") || theirs == other.settings().end()) continue;
      require(theirs->second == ours, name, " is ", ours.text, ", but the source's is ", theirs->second.text,
              "; resample_grid converts such a table");
    }
    for (auto& [name, target] : *this) {
      if constexpr (std::is_same_v<Backend, OtherBackend>) {
        Backend::copy(detail::revise(target.value()), detail::read(other.at(name).value()));
      } else {
        target.assign(other.at(name).value().to_matrix());
      }
    }
  }

  friend const detail::ParameterStore<Backend>& detail_state(const Parameters& parameters) {
    return parameters.store();
  }

 private:
  friend class Scope<Backend>;
  using Store = detail::ParameterStore<Backend>;

  explicit Parameters(std::shared_ptr<Store> store) : store_(std::move(store)) {}

  Store& store() const {
    if (!store_) store_ = std::make_shared<Store>();  // after a move
    return *store_;
  }

  Parameter<Backend>& find(const std::string& name) const {
    if (const auto found = store().by_name.find(name); found != store().by_name.end()) return found->second;
    std::string known;
    for (const auto& entry : *this) known += " " + entry.first;
    throw_error("no parameter is named ", name, "; there are:", known.empty() ? " none" : known);
  }

  mutable std::shared_ptr<Store> store_ = std::make_shared<Store>();
};

/// Makes parameters under a dotted name while a model is built. First values depend on the seed and the
/// name alone, so models that differ in their encoding start with the same other weights.
template <class Backend>
class Scope {
 public:
  [[gnu::noinline]] Scope(Parameters<Backend>& parameters, std::uint64_t seed,
                          StoredValues<Backend> stored = {})
      : store_(parameters.share().store_), seed_(seed), stored_(std::move(stored)) {}

  /// With parameters of its own, which `parameters()` gives.
  [[gnu::noinline]] explicit Scope(std::uint64_t seed, StoredValues<Backend> stored = {})
      : store_(std::make_shared<detail::ParameterStore<Backend>>()),
        seed_(seed),
        stored_(std::move(stored)) {}

  [[gnu::noinline]] Scope child(const std::string& name) const {
    Scope scope = *this;
    scope.prefix_ += name + ".";
    return scope;
  }
  /// The scope of the model or layer around this one.
  [[gnu::noinline]] Scope root() const {
    Scope scope = *this;
    scope.prefix_ = root_;
    return scope;
  }
  /// The same scope, as the `root` of all below it: two models side by side then share no settings or tables.
  [[gnu::noinline]] Scope as_root() const {
    Scope scope = *this;
    scope.root_ = prefix_;
    scope.root_number_ = ++store_->roots;
    return scope;
  }
  /// The same scope, in which a name that is taken gives that parameter: that is how layers share one.
  [[gnu::noinline]] Scope shared() const {
    Scope scope = *this;
    scope.sharing_ = Sharing::with_all;
    return scope;
  }
  /// All the parameters that this scope adds to, not just those under its name.
  Parameters<Backend> parameters() const { return Parameters<Backend>(store_); }
  std::uint64_t seed() const { return seed_; }
  std::string full_name(const std::string& name) const { return prefix_ + name; }

  /// Counts from 0 the scopes of a model that ask with this `kind`. A scope that asks again keeps its number.
  [[gnu::noinline]] Index number_among(const std::string& kind) const {
    auto& numbers = store_->numbers[kind];
    return numbers.try_emplace(prefix_, std::ssize(numbers)).first->second;
  }

  /// A name that is taken is an error, unless the scope is `shared`.
  Parameter<Backend> parameter(const std::string& name, Shape shape, const Initializer& initializer) const;

  [[gnu::noinline]] void describe(const Settings& settings) const {
    for (const auto& [name, value] : settings) store_->settings.insert_or_assign(full_name(name), value);
  }

 protected:
  /// A child of the root, whose parameters all layers under this very root share.
  [[gnu::noinline]] Scope common_child(const std::string& name) const {
    Scope scope = root().child(name);
    if (sharing_ == Sharing::none) scope.sharing_ = Sharing::within_root;
    return scope;
  }

 private:
  enum class Sharing { none, within_root, with_all };

  std::shared_ptr<detail::ParameterStore<Backend>> store_;
  std::uint64_t seed_;
  StoredValues<Backend> stored_;
  std::string prefix_;
  std::string root_;
  Index root_number_ = 0;
  Sharing sharing_ = Sharing::none;
};

template <class Backend>
Parameter<Backend> Scope<Backend>::parameter(const std::string& name, Shape shape,
                                             const Initializer& initializer) const {
  constexpr Index most_numbers = Index{1} << 33;
  const std::string full = full_name(name);
  require(shape.rows > 0 && shape.cols > 0, "parameter ", full, " needs a positive shape, got ", shape);
  if (const auto found = store_->by_name.find(full); found != store_->by_name.end()) {
    require(sharing_ == Sharing::with_all ||
                (sharing_ == Sharing::within_root && store_->makers[full] == root_number_),
            "parameter ", full,
            " exists already; give each layer a name of its own with scope.child(name), or let them share it "
            "with scope.shared()");
    require(found->second.shape() == shape, "parameter ", full, " exists as ", found->second.shape(),
            ", but is wanted as ", shape);
    return found->second;
  }
  auto values = stored_ ? stored_(full, shape) : std::vector<typename Backend::Scalar>();
  require(shape.rows <= most_numbers / shape.cols, "parameter ", full, " would be ", shape,
          ", above the limit of ", most_numbers, " numbers");
  try {
    values.reserve(static_cast<std::size_t>(shape.rows * shape.cols));
  } catch (const std::bad_alloc&) {
    throw_error("parameter ", full, " of ", shape, " does not fit in memory");
  }
  Random random = Random(seed_).fork(full);
  for (Index i = std::ssize(values); i < shape.rows * shape.cols; ++i)
    values.push_back(static_cast<typename Backend::Scalar>(initializer(random, i % shape.cols)));
  const Tensor<Backend> value(detail::TensorState<Backend>{
      detail::Workspace<Backend>{}.upload(values.data(), shape.rows, shape.cols),
      {},
      {},
      std::make_shared<detail::Revision>(detail::Revision{full, store_->changes})});
  Parameter<Backend>& entry = store_->by_name.try_emplace(full, full, value).first->second;
  entry.listed_ = true;
  store_->makers[full] = root_number_;
  return entry;
}

}  // namespace attnpos
