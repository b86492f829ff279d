#pragma once

#include <cmath>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attnpos/train/check_gradients.hpp"

namespace attnpos::detail {

/// What `check_encoding` asks of an encoding. Each property throws an Error that says where it broke.
template <class Backend>
class EncodingProperties {
 public:
  using Layer = Attention<AnyEncoding<Backend>, Backend>;
  using Property = void (EncodingProperties::*)();

  /// The encoding says that the property does not apply to it.
  struct Refused : Error {
    using Error::Error;
  };

  EncodingProperties(const AnyEncoding<Backend>& encoding, const AttentionOptions& options, Index tokens)
      : encoding_(encoding),
        random_(Random(options.seed).fork("check_encoding")),
        layer_(options, encoding),
        long_(options.grid ? options.grid->tokens() : tokens),
        short_(options.grid ? long_ : tokens / 2),
        x_(noise(long_ + short_)) {
    shake(layer_.parameters(), random_);
  }

  /// The reason, if one of its terms is not defined for this kind of attention. Other errors are left to the
  /// properties.
  std::optional<std::string> other_kind() const {
    try {
      layer_(x_, both());
    } catch (const OtherKind& refusal) {
      return refusal.what();
    } catch (const Error&) {
      return {};
    }
    return {};
  }

  static std::vector<std::pair<std::string, Property>> all(const AttentionOptions& options) {
    using Self = EncodingProperties;
    std::vector<std::pair<std::string, Property>> list{{"gradients", &Self::gradients},
                                                       {"scored rows", &Self::scored_rows},
                                                       {"batches", &Self::batches},
                                                       {"key heads", &Self::key_heads},
                                                       {"positions", &Self::positions}};
    if (options.causal) list.insert(list.end(), {{"causality", &Self::causality}, {"cache", &Self::cache}});
    return list;
  }

 private:
  using Matrix = HostMatrix<double>;

  Matrix noise(Index rows) { return normal_noise(rows, layer_.options().width, random_); }
  Layout both() const { return Layout::packed({long_, short_}); }

  static Indices run_of(Index first, Index count) {
    Indices rows(static_cast<std::size_t>(count));
    std::iota(rows.begin(), rows.end(), first);
    return rows;
  }
  static Matrix rows_of(const Matrix& x, const Indices& rows) {
    return take_rows(Tensor<Backend>(x), rows).to_matrix();
  }

  /// Row r of `ours` is to be row rows[r] of `wanted`.
  static void compare(const Matrix& ours, const Matrix& wanted, const Indices& rows,
                      const std::string& what) {
    require(ours.rows() == std::ssize(rows), what, ": there are ", ours.rows(), " rows for ", rows.size());
    for (Index r = 0; r < ours.rows(); ++r) {
      for (Index c = 0; c < ours.cols(); ++c) {
        const double right = wanted(rows[r], c);
        const double error = std::abs(ours(r, c) - right);
        require(is_finite(error) && error <= 1e-9 * (1 + std::abs(right)), what, ", row ", rows[r], " has ",
                ours(r, c), " in place of ", right, " in column ", c);
      }
    }
  }

  void gradients_of(const Layer& layer, Parameters<Backend>& parameters) {
    Parameter<Backend> input = Scope<Backend>(parameters, 0)
                                   .shared()
                                   .parameter("the input", {x_.rows(), x_.cols()}, init::constant(0));
    input.assign(x_);
    const Tensor<Backend> direction(noise(x_.rows()));
    const GradientCheck check = check_gradients(parameters, [&](Tape<Backend>& tape) {
      tape.enable_dropout(1, 0);
      return sum(layer.forward(tape, tape.use(input), both()) * direction);
    });
    require(check.passed(), check);
  }
  void gradients() {
    const Matrix output = layer_(x_, both());
    for (const double value : output.reshaped())
      require(is_finite(value), "there are none, since the output itself has ", value);
    gradients_of(layer_, layer_.parameters());
  }

  void causality() {
    const Matrix x = rows_of(x_, run_of(0, long_));
    const Matrix whole = layer_(x);
    for (const Index kept : {Index{1}, long_ / 2, long_ - 1}) {
      const Indices before = run_of(0, kept);
      Matrix changed = noise(long_);
      changed.topRows(kept) = x.topRows(kept);
      compare(rows_of(layer_(changed), before), whole, before,
              to_text("with other tokens from ", kept, " on"));
      compare(layer_(rows_of(x, before)), whole, before, to_text("with no tokens from ", kept, " on"));
    }
  }

  void decode(const std::vector<double>& positions) {
    const auto batch_of = [&](Index first, Index count) {
      return positions.empty() ? Batch()
                               : Batch().with_positions(std::vector(positions.begin() + first,
                                                                    positions.begin() + first + count));
    };
    const Matrix whole = layer_(rows_of(x_, run_of(0, long_)), batch_of(0, long_));
    for (const Indices& pieces : {Indices(static_cast<std::size_t>(long_), 1), Indices{3, 1, long_ - 4}}) {
      Cache<Backend> held;
      for (const Index count : pieces) {
        const Index first = held.length();
        compare(layer_(rows_of(x_, run_of(first, count)), held, batch_of(first, count)), whole,
                run_of(first, count), to_text("with ", count, " new after ", first, " cached"));
      }
    }
  }
  void cache() { decode({}); }

  void scored_rows() {
    const Matrix whole = layer_(x_, both());
    for (const Indices& rows : {Indices{long_ - 1, long_ + short_ - 1}, Indices{0, long_ / 2, long_},
                                Indices{long_ + short_ / 2}}) {
      if (rows.size() == 3 && long_ < 2) continue;  // a grid of one patch
      compare(layer_(x_, both().select(rows)), whole, rows,
              to_text("with ", rows.size(), " of ", x_.rows(), " rows scored"));
    }
  }

  void batches() {
    const Matrix packed = layer_(x_, both());
    const Indices second = run_of(long_, short_);
    compare(layer_(rows_of(x_, run_of(0, long_))), packed, run_of(0, long_),
            "with the first packed sequence alone");
    compare(layer_(rows_of(x_, second)), packed, second, "with the second packed sequence alone");

    const Index places = long_ + 1;  // the first is padded on the right, the second on the left
    Indices real = run_of(0, long_);
    for (const Index row : run_of(2 * places - short_, short_)) real.push_back(row);
    Matrix padded = noise(2 * places);
    Matrix valid = Matrix::Zero(2, places);
    for (Index r = 0; r < x_.rows(); ++r) {
      padded.row(real[r]) = x_.row(r);
      valid(real[r] / places, real[r] % places) = 1;
    }
    compare(rows_of(layer_(padded, Batch::padded(valid)), real), packed, run_of(0, x_.rows()),
            "with padding");
  }

  /// Fewer key heads are as many as there are query heads, with equal weights.
  void key_heads() {
    AttentionOptions options = layer_.options();
    if (options.kv_heads == options.heads) options.kv_heads = options.heads % 2 == 0 ? options.heads / 2 : 1;
    const std::string what = to_text("with ", options.kv_heads, " key heads for ", options.heads);
    Layer few = refusable([&] { return Layer(options, encoding_); });
    const Index sharing = options.heads / std::exchange(options.kv_heads, options.heads);
    Layer many = refusable([&] { return Layer(options, encoding_); });
    shake(few.parameters(), random_);
    bool comparable = true;  // unless the encoding has parameters of its own for each key head
    for (auto& [name, parameter] : many.parameters()) {
      Tensor<Backend> values =
          few.parameters().contains(name) ? few.parameters().at(name).value() : Tensor<Backend>{};
      if (name == "key.weight" || name == "key.bias" || name == "value.weight" || name == "value.bias")
        values = repeat_columns(values, sharing, options.head_size);
      comparable = comparable && values.shape() == parameter.shape();
      if (comparable) parameter.assign(values.to_matrix());
    }
    Matrix ours;
    try {
      ours = few(x_, both());
    } catch (const Error& error) {
      throw_error(what, ", ", error.what());
    }
    if (comparable) compare(ours, many(x_, both()), run_of(0, x_.rows()), what);
    if (!comparable) gradients_of(few, few.parameters());
  }

  void positions() {
    std::vector<double> given;
    for (const Index place : both().key_positions()) given.push_back(static_cast<double>(place));
    const Matrix plain = layer_(x_, both());
    const Matrix at_places = refusable([&] { return layer_(x_, Batch(both()).with_positions(given)); });
    compare(at_places, plain, run_of(0, x_.rows()), "with their places given as positions");
    for (double& position : given)
      position = static_cast<double>(random_.below(long_));  // with repeats and gaps
    const Matrix whole = layer_(x_, Batch(both()).with_positions(given));
    const Indices rows{long_ - 1, long_};
    compare(layer_(x_, Batch(both().select(rows)).with_positions(given)), whole, rows,
            "with given positions and 2 rows scored");
    compare(layer_(rows_of(x_, run_of(long_, short_)),
                   Batch().with_positions(std::vector(given.begin() + long_, given.end()))),
            whole, run_of(long_, short_), "with given positions and the second sequence alone");
    if (layer_.options().causal) decode(given);
  }

  template <class Action>
  static auto refusable(const Action& action) {
    try {
      return action();
    } catch (const Error& error) {
      throw Refused(error.what());
    }
  }

  AnyEncoding<Backend> encoding_;
  Random random_;
  Layer layer_;
  Index long_, short_;  // the lengths of two sequences
  Matrix x_;
};

}  // namespace attnpos::detail
