#pragma once

#include "attnpos/attnpos.hpp"
#include "attnpos/kernel/cuda/transfers.hpp"
#include "support/compare.hpp"

namespace attnpos::testing {

/// Random inputs of kernel.hpp in a backend's memory. They are exact in every element type.
template <class Backend>
struct KernelCase {
  kernel::ProblemOn<Backend> problem;
  kernel::Gradients gradients;
  kernel::Context context;
  kernel::Type type = kernel::type_of<typename Backend::Scalar>;
  kernel::Sizes sizes;
  std::vector<Matrix> inputs;  // a row for each token
  Matrix direction;
  bool forgets_to_save = false;  // backward then gets zeros
  bool with_lse = false;         // it is then the second result, with -1000 for -inf, and has a gradient

  template <class T>
  T* place(const std::vector<T>& host) {
    const auto buffer = detail::Workspace<Backend>{}.upload(host);
    memory_.push_back(buffer.memory);
    return buffer.data();
  }

  /// A new input, and its gradient.
  std::pair<kernel::View, kernel::MutableView> input(kernel::Axes shape, double step = 1.0 / 32) {
    const double before = gradients.overwrite ? 7 : 0;
    results_.push_back(
        view(Matrix::Constant(shape.batch * shape.heads * shape.tokens, shape.size, before), shape));
    return {view(inputs.emplace_back(lattice(shape, step)), shape), results_.back()};
  }

  void start(kernel::Axes queries, Index key_heads, Index keys) {
    std::tie(problem.queries, gradients.queries) = input(queries);
    std::tie(problem.keys, gradients.keys) = input({queries.batch, key_heads, keys, queries.size});
    std::tie(problem.values, gradients.values) = input(problem.keys.shape);
  }

  /// The output, and then each input's gradient.
  std::vector<Matrix> run(bool backward = true) {
    const kernel::Axes shape = problem.queries.shape;
    const kernel::MutableView output = view(lattice(shape, 1), shape);
    const kernel::Axes one_each{shape.batch, shape.heads, shape.tokens, 1};
    if (with_lse) problem.lse = view(lattice(one_each, 1), one_each);
    if (with_lse) gradients.of_lse = view(lattice(one_each, 1.0 / 32), one_each);
    context.tiles = place(std::vector<kernel::TileCount>(1));
    sizes = kernel::plan(problem, context);
    const kernel::Bytes saved(
        place(std::vector<std::byte>(sizes.saved, forgets_to_save ? std::byte{0} : std::byte{0xff})),
        backward ? sizes.saved : 0);
    saved_ = saved;
    context.scratch = {place(std::vector<std::byte>(sizes.scratch, std::byte{0xff})), sizes.scratch};
    kernel::forward(problem, output, forgets_to_save ? kernel::Bytes{} : saved, context);
    std::vector<Matrix> found{read(output)};
    if (with_lse) found.push_back(read(problem.lse).cwiseMax(-1000));
    if (!backward) return found;
    kernel::backward(problem, output, view(direction = lattice(shape, 1.0 / 32), shape), saved, gradients,
                     context);
    for (const kernel::MutableView& result : results_) found.push_back(read(result));
    return found;
  }

  /// Of the latest run.
  kernel::TileCount tiles() const {
    kernel::TileCount count;
    Backend::download(&count, context.tiles, sizeof(count));
    return count;
  }

  /// What the saved bytes of the latest run end with.
  template <class T>
  T last_saved() const {
    T last;
    Backend::download(&last, saved_.last(sizeof(T)).data(), sizeof(T));
    return last;
  }

 private:
  Matrix lattice(kernel::Axes n, double step) {
    return Matrix::NullaryExpr(n.batch * n.heads * n.tokens, n.size,
                               [&] { return step * static_cast<double>(random_.below(101) - 50); });
  }

  kernel::MutableView view(const Matrix& numbers, kernel::Axes n) {
    std::vector<double> room(static_cast<std::size_t>(numbers.size()));
    for (Index at = 0; at < numbers.size(); ++at)
      detail::store_numbers<double>(room.data(), type, at, {numbers(at / n.size, at % n.size)});
    kernel::MutableView made(place(room), n);
    made.type = type;
    return made;
  }

  static Matrix read(const kernel::MutableView& from) {
    const kernel::Axes n = from.shape;
    std::vector<double> room(static_cast<std::size_t>(n.batch * n.heads * n.tokens * n.size));
    Backend::download(room.data(), from.data, room.size() * sizeof(double));
    return Matrix::NullaryExpr(n.batch * n.heads * n.tokens, n.size, [&](Index r, Index c) {
      return detail::load_numbers<double>(room.data(), from.type, r * n.size + c).each[0];
    });
  }

  Random random_{1};
  kernel::Bytes saved_;
  std::vector<std::shared_ptr<void>> memory_;
  std::vector<kernel::MutableView> results_;
};

}  // namespace attnpos::testing
