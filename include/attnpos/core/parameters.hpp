#pragma once

#include <functional>
#include <map>
#include <memory>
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

/// A handle to a named, learned matrix. Its gradients live on a tape, so a forward and a backward pass
/// leave the model untouched.
template <class Backend>
class Parameter {
 public:
  Parameter() = default;
  Parameter(std::string name, Tensor<Backend> value) : name_(std::move(name)), value_(std::move(value)) {}

  explicit operator bool() const { return static_cast<bool>(value_); }
  const std::string& name() const { return name_; }
  Shape shape() const { return value_.shape(); }

  /// The values as a constant. To differentiate through them, use `Tape::use`.
  const Tensor<Backend>& value() const { return value_; }

  template <class Derived>
  void assign(const Eigen::DenseBase<Derived>& matrix) {
    const Shape given{matrix.rows(), matrix.cols()};
    require(given == shape(), "parameter ", name_, " is ", shape(), ", but was given ", given);
    const Tensor<Backend> source(matrix);
    Backend::copy(detail::write(value_), detail::read(source));
  }

 private:
  std::string name_;
  Tensor<Backend> value_;
};

template <class Backend>
class Scope;

namespace detail {

/// A parameter's first values row by row, as from a file, or none to leave it to its initializer.
template <class Backend>
using StoredValues =
    std::function<std::vector<typename Backend::Scalar>(const std::string& name, Shape shape)>;

}  // namespace detail

/// A model's parameters in the order of their names, and the settings that they belong to.
template <class Backend>
class Parameters {
 public:
  Parameters() = default;
  Parameters(Parameters&&) noexcept = default;
  Parameters& operator=(Parameters&&) noexcept = default;

  auto begin() const { return by_name_.begin(); }
  auto end() const { return by_name_.end(); }
  auto begin() { return by_name_.begin(); }
  auto end() { return by_name_.end(); }
  bool contains(const std::string& name) const { return by_name_.contains(name); }
  const Parameter<Backend>& at(const std::string& name) const { return find(by_name_, name); }
  Parameter<Backend>& at(const std::string& name) { return find(by_name_, name); }
  const Settings& settings() const { return settings_; }

  /// The number of learned numbers.
  Index count() const {
    Index total = 0;
    for (const auto& [name, parameter] : by_name_) total += parameter.value().size();
    return total;
  }

  /// Takes the values of a model of the same structure, on any backend.
  template <class OtherBackend>
  void copy_from(const Parameters<OtherBackend>& other) {
    for (const auto& [name, source] : other) {
      require(at(name).shape() == source.shape(), "parameter ", name, " is ", at(name).shape(),
              ", but the source's is ", source.shape());
    }
    for (const auto& [name, target] : by_name_)
      require(other.contains(name), "the source has no parameter ", name);
    for (auto& [name, target] : by_name_) target.assign(other.at(name).value().to_matrix());
  }

 private:
  friend class Scope<Backend>;

  template <class Map>
  static auto& find(Map& map, const std::string& name) {
    if (const auto found = map.find(name); found != map.end()) return found->second;
    std::string known;
    for (const auto& entry : map) known += " " + entry.first;
    detail::fail("no parameter is named ", name, "; there are:", known.empty() ? " none" : known);
  }

  std::map<std::string, Parameter<Backend>> by_name_;
  Settings settings_;
};

/// Makes parameters under a dotted name while a model is built. First values depend on the seed and the
/// name alone, so models that differ in their encoding start with the same other weights.
template <class Backend>
class Scope {
 public:
  Scope(Parameters<Backend>& parameters, std::uint64_t seed, detail::StoredValues<Backend> stored = {})
      : parameters_(&parameters), seed_(seed), stored_(std::move(stored)) {}

  Scope child(const std::string& name) const {
    Scope scope = *this;
    scope.prefix_ += name + ".";
    return scope;
  }
  Scope root() const { return {*parameters_, seed_, stored_}; }
  std::string full_name(const std::string& name) const { return prefix_ + name; }

  /// Asking for a name twice gives the same parameter: that is how layers share one.
  Parameter<Backend> parameter(const std::string& name, Shape shape, const Initializer& initializer) const {
    const std::string full = full_name(name);
    require(shape.rows > 0 && shape.cols > 0, "parameter ", full, " needs a positive shape, got ", shape);
    if (!parameters_->contains(full)) {
      Random random = Random(seed_).fork(full);
      auto values = stored_ ? stored_(full, shape) : std::vector<typename Backend::Scalar>();
      values.reserve(static_cast<std::size_t>(shape.rows * shape.cols));
      for (Index i = std::ssize(values); i < shape.rows * shape.cols; ++i) {
        values.push_back(static_cast<typename Backend::Scalar>(initializer(random, i % shape.cols)));
      }
      const auto uploaded = detail::Workspace<Backend>{}.upload(values.data(), shape.rows, shape.cols);
      parameters_->by_name_.try_emplace(full, full, detail::constant<Backend>(uploaded));
    }
    const Parameter<Backend>& found = parameters_->at(full);
    require(found.shape() == shape, "parameter ", full, " exists as ", found.shape(), ", but is wanted as ",
            shape);
    return found;
  }

  void describe(const Settings& settings) const {
    for (const auto& [name, value] : settings)
      parameters_->settings_.insert_or_assign(full_name(name), value);
  }

 private:
  Parameters<Backend>* parameters_;
  std::uint64_t seed_;
  detail::StoredValues<Backend> stored_;
  std::string prefix_;
};

}  // namespace attnpos
