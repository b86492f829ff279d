// Random combinations of encodings, masks, layouts and positions are refused with a cause, or consistent.
#include <boost/test/unit_test.hpp>
#include <sstream>

#include "support/cases.hpp"

namespace attnpos::testing::combinations_test {

using Layer = Attention<AnyEncoding<>>;

struct Draw {
  AttentionOptions options;
  CombineAny<> encoding;
  Indices lengths;
  std::vector<double> positions;  // empty: the places
  std::string text;

  Draw(const std::vector<EncodingCase<Cpu<float>>>& cases, Random random) {
    const auto pick = [&](const Indices& choices) { return choices[random.below(std::ssize(choices))]; };
    options = {.width = 8,
               .heads = 2,
               .kv_heads = pick({1, 2}),
               .head_size = 4,
               .causal = random.below(4) > 0,
               .window = pick({0, 0, 3, 20}),
               .layer = 1};
    for (Index parts = pick({1, 2, 2, 3}); parts > 0;) {
      const auto& part = cases[random.below(std::ssize(cases))];
      if ((part.domain & (options.causal ? causal : bidirectional)) == 0 || 4 % part.head_size_step != 0)
        continue;
      encoding.parts.push_back(part.encoding);
      text += part.name + "; ";
      --parts;
    }
    lengths = {pick({1, 7, 70}), pick({0, 2, 33})};
    const Index kind = pick({0, 0, 0, 1, 2, 3});  // places, gaps, any order, time stamps
    for (Index row = 0; kind > 0 && row < lengths[0] + lengths[1]; ++row) {
      const double before = positions.empty() ? 0 : positions.back();
      positions.push_back(kind == 2 ? static_cast<double>(random.below(60))
                                    : before + static_cast<double>(random.below(kind == 1 ? 3 : 200)));
    }
    text += to_text("causal ", options.causal, ", window ", options.window, ", kind of positions ", kind);
  }

  Batch batch(const Batch& rows, Index first, Index count) const {
    if (positions.empty()) return rows;
    return rows.with_positions(std::vector(positions.begin() + first, positions.begin() + first + count));
  }
};

void compare_all_ways(const Draw& draw, const Layer& layer, const Matrix& x, const Matrix& packed) {
  for (Index s = 0, first = 0; s < 2; first += draw.lengths[s++]) {
    const Index length = draw.lengths[s];
    if (length == 0) continue;
    const Matrix wanted = packed.middleRows(first, length);
    BOOST_TEST(relative_error(layer(x.middleRows(first, length), draw.batch({}, first, length)), wanted, 1) <
               1e-3);
    if (!draw.options.causal) continue;
    Cache<> cache = draw.options.window > 0 ? Cache<>::windowed() : Cache<>();
    HostMatrix<float> decoded(length, x.cols());
    for (Index done = 0, count = 1; done < length; done += count) {
      count = std::min(1 + done % 7, length - done);
      decoded.middleRows(done, count) =
          layer(x.middleRows(first + done, count), cache, draw.batch({}, first + done, count));
    }
    BOOST_TEST(relative_error(decoded, wanted, 1) < 1e-3);
  }
}

bool names_a_part(const std::string& message, const Settings& settings) {
  std::istringstream parts(settings.at("encoding").text);
  for (std::string part; std::getline(parts, part, '+');) {
    if (message.find(part) != std::string::npos) return true;
  }
  return false;
}

BOOST_AUTO_TEST_SUITE(combinations)

BOOST_AUTO_TEST_CASE(each_is_refused_by_name_or_the_same_whole_packed_and_cached) {
  const auto cases = encoding_cases<Cpu<float>>();
  int compared = 0;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    const Draw draw(cases, Random(seed));
    BOOST_TEST_CONTEXT("seed " << seed << ": " << draw.text) {
      Random random = Random(seed).fork("values");
      Layer layer(draw.options, draw.encoding);
      shake(layer.parameters(), random);
      const Matrix x = noise(draw.lengths[0] + draw.lengths[1], 8, random);
      Tape<Cpu<float>> tape;
      const auto input = tape.variable(x);
      Tensor<Cpu<float>> y;
      try {
        y = layer.forward(tape, input, draw.batch(Layout::packed(draw.lengths), 0, x.rows()));
      } catch (const Error& refusal) {
        BOOST_TEST(names_a_part(refusal.what(), layer.parameters().settings()), refusal.what());
        continue;
      }
      tape.backward(sum(y * y));
      BOOST_TEST(tape.gradient(input).to_matrix().allFinite());
      for (const auto& [name, parameter] : layer.parameters())
        BOOST_TEST(tape.gradient(parameter).to_matrix().allFinite(), name);
      compare_all_ways(draw, layer, x, y.to_matrix().cast<double>());
      ++compared;
    }
  }
  BOOST_TEST(compared > 150);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace attnpos::testing::combinations_test
