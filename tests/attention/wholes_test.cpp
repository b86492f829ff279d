// Whole numbers on each kind of lanes against wider integers, and within their ranges.
#include "attnpos/core/random.hpp"
#include "attnpos/kernel/cpu/whole_vector.hpp"
#include "attnpos/kernel/rules/table_bounds.hpp"
#include "support/compare.hpp"

namespace wholes_test {

using namespace attnpos;
using namespace attnpos::detail;
__extension__ using Wide = __int128;

constexpr int operations = 16;

template <class W>
W operate(int operation, const W& a, const W& b) {
  const W all[operations] = {a + b,
                             a - b,
                             a * b,
                             a & b,
                             a | b,
                             a ^ b,
                             a << b,
                             a >> b,
                             less_mask(a, b),
                             equal_mask(a, b),
                             minimum(a, b),
                             maximum(a, b),
                             magnitude(a),
                             floor_division(a, b).quotient,
                             floor_division(a, b).remainder,
                             chosen(less_mask(a, W(0)), a, b)};
  return all[operation];
}

Int64 wanted(int operation, Wide a, Wide b) {
  const Wide rest = b == 0 ? 0 : (a % b + b) % b, factor = Wide{1} << (b >= 0 && b < 64 ? b : 64);
  const Wide all[operations] = {a + b,          a - b,
                                a * b,          a & b,
                                a | b,          a ^ b,
                                a * factor,     (a - (a % factor + factor) % factor) / factor,
                                a < b ? -1 : 0, a == b ? -1 : 0,
                                a < b ? a : b,  a < b ? b : a,
                                a < 0 ? -a : a, b == 0 ? 0 : (a - rest) / b,
                                rest,           a < 0 ? a : b};
  return static_cast<Int64>(all[operation]);
}

/// Of any size, and often at an edge.
Int64 draw(Random& random) {
  std::uint64_t bits = 0;
  for (int part = 0; part < 4; ++part) bits = bits << 16 | random.below(1 << 16);
  if (random.below(4) == 0)
    return static_cast<Int64>((std::uint64_t{1} << random.below(64)) + random.below(3) - 1);
  return static_cast<Int64>(bits) >> (random.below(2) == 0 ? random.below(64) : 57 + random.below(7));
}

template <class V>
void check_lanes() {
  using W = WholesOf<V>;
  using S = typename V::Scalar;
  Random random(1);
  int wrong = 0;
  for (int turn = 0; turn < 20000 / W::size; ++turn) {
    Int64 a[W::size], b[W::size], found[W::size];
    for (Index lane = 0; lane < W::size; ++lane) a[lane] = draw(random), b[lane] = draw(random);
    const int operation = turn % operations;
    operate(operation, W::load(a), W::load(b)).store(found);
    for (Index lane = 0; lane < W::size; ++lane)
      wrong += found[lane] != wanted(operation, a[lane], b[lane]) ? 1 : 0;

    const W mask = less_mask(W::load(a), W::load(b)), small_ones = W::load(a) >> W(41);
    wrong += any_nonzero(mask_from(mask.template as_flags<V>()) ^ mask) ? 1 : 0;
    wrong += any_nonzero(wholes_from(small_ones.template as_real<V>()) ^ small_ones) ? 1 : 0;
    wrong += std::abs(W::load(a).template as_real<V>().first() - static_cast<S>(a[0])) >
                     std::abs(static_cast<S>(a[0])) * 2e-7
                 ? 1
                 : 0;
  }
  BOOST_TEST(wrong == 0);
}

BOOST_AUTO_TEST_SUITE(wholes)

BOOST_AUTO_TEST_CASE(they_are_exact_on_all_lanes) {
  check_lanes<OneLane<float>>();
  check_lanes<cpu::Vector<float, 16>>();
  check_lanes<cpu::Vector<double, 16>>();
  check_lanes<cpu::Vector<float>>();
}

BOOST_AUTO_TEST_CASE(each_result_lies_within_its_range) {
  Random random(2);
  const auto around = [&](Int64 x) {
    const Int64 other = random.below(3) == 0 ? draw(random) : (OneWhole(x) + (random.below(9) - 4)).value;
    return hull(hull(WholeRange(x), WholeRange(other)), WholeRange(random.below(2) == 0 ? x : x / 2));
  };
  for (int turn = 0; turn < 60000; ++turn) {
    const Int64 a = draw(random), b = draw(random);
    const int operation = turn % (operations + 1);
    const WholeRange x = around(a), y = around(b),
                     range = operation < operations ? operate(operation, x, y) : power(x, y);
    const Int64 value =
        operation < operations ? wanted(operation, a, b) : power(OneWhole(a), OneWhole(b)).value;
    if (value < range.low || value > range.high)
      BOOST_ERROR("operation " << operation << " on " << a << " and " << b);
  }
}

BOOST_AUTO_TEST_CASE(a_box_of_a_table_has_just_its_entries_bounds) {
  Random random(3);
  std::vector<std::int32_t> numbers(3 * 400UL);
  for (std::int32_t& x : numbers) x = static_cast<std::int32_t>(random.below(100000));
  std::vector<WholeRange> blocks(Index{3} * 400 / entries_per_block);
  const BoundBlocks<float> find{
      table_of(kernel::WholeView(numbers.data(), {1, 1, 3, 400}, {0, 0, 1, 3}), nullptr, blocks.data())};
  for (Index n = 0; n < find.rows() * find.per_row(); ++n) find(n / find.per_row(), n % find.per_row());
  for (int turn = 0; turn < 500; ++turn) {
    const Index row = random.below(3), first = random.below(400), last = first + random.below(400 - first);
    const Index from_the_end = 400 * random.below(2);
    TableBox box(find.table);
    box.set(2, {row, 2});
    box.set(3, {first - from_the_end, last - from_the_end});
    std::vector<Int64> inside;
    for (Index n = 3 * first; n < 3 * last + 3; ++n) {
      if (n % 3 >= row) inside.push_back(numbers[n]);
    }
    BOOST_REQUIRE(box.is_readable());
    const auto found = box.bounds<WholeRange>();
    BOOST_TEST((found.low == std::ranges::min(inside) && found.high == std::ranges::max(inside)));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace wholes_test
