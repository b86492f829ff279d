#pragma once

#include <cmath>
#include <vector>

// Numbers that carry a derivative along one direction, so the oracle's gradients are exact and need no
// backward pass.
namespace oracle {

struct Dual {
  double value;
  double slope;
  Dual(double v = 0, double s = 0) : value(v), slope(s) {}
};

inline Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.slope + b.slope}; }
inline Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.slope - b.slope}; }
inline Dual operator-(Dual a) { return {-a.value, -a.slope}; }
inline Dual operator*(Dual a, Dual b) { return {a.value * b.value, a.slope * b.value + a.value * b.slope}; }
inline Dual operator/(Dual a, Dual b) {
  return {a.value / b.value, (a.slope - a.value * b.slope / b.value) / b.value};
}
inline Dual& operator+=(Dual& a, Dual b) { return a = a + b; }

inline Dual exp(Dual x) { return {std::exp(x.value), x.slope * std::exp(x.value)}; }
inline Dual log(Dual x) { return {std::log(x.value), x.slope / x.value}; }
inline Dual sin(Dual x) { return {std::sin(x.value), x.slope * std::cos(x.value)}; }
inline Dual cos(Dual x) { return {std::cos(x.value), -x.slope * std::sin(x.value)}; }
inline Dual sqrt(Dual x) { return exp(log(x) / 2); }
inline Dual abs(Dual x) { return x.value < 0 ? -x : x; }
inline Dual max(Dual a, Dual b) { return a.value < b.value ? b : a; }
inline Dual sigmoid(Dual x) { return 1 / (1 + exp(-x)); }
inline Dual softplus(Dual x) { return log(1 + exp(x)); }
inline Dual tanh(Dual x) { return 2 * sigmoid(2 * x) - 1; }

using Row = std::vector<Dual>;
using Table = std::vector<Row>;

}  // namespace oracle
