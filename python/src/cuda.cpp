#define ATTNPOS_PRECOMPILED_TILES
#include "attnpos/kernel/cuda.hpp"

#include <bit>

#include "binding.hpp"

namespace attnpos::detail {
namespace gpu {
namespace {

thread_local const nanobind::object* launcher = nullptr;  // of the call that is under way

/// `rest` follows the type, the size and the form among the kernel's arguments.
const char* start(const char* kernel, const std::string& rest, TileLaunch launch) {
  TileShape& shape = launch.shape;
  if (shape.size > largest_tile_size) return "the heads are larger than 256";
  if (shape.rules > most_tile_rules || shape.products > 2 || shape.per_key > most_per_key)
    return "it takes two rules, with one pair_product and four per_key inputs among them";
  shape = shape.compiled_for(static_cast<int>(std::bit_ceil(static_cast<unsigned>(larger(shape.size, 32)))));
  if (launch.compiled != nullptr) *launch.compiled = shape;
  if (launch.call == nullptr)
    return shape.shared_bytes() > most_shared_bytes()
               ? "the device is older than sm_80, or has too little shared memory for these heads"
               : nullptr;
  const char* const type = shape.type == kernel::Type::float32    ? "float"
                           : shape.type == kernel::Type::bfloat16 ? "BFloat16"
                                                                  : "Float16";
  launch_by_name(
      to_text("run_block<", kernel, "<", type, ", ", shape.size, ", ", shape.form(), rest, ">, TileCall>"),
      launch.blocks(), shape.threads(), shape.shared_bytes(), launch.call);
  return nullptr;
}

const char* start_attention(const void*, const TileLaunch& launch) {
  if (launch.proves) {
    launch_by_name("run_block<ProveTilesOf<void RULES>, TileCall>", launch.blocks(), launch.threads(), 0,
                   launch.call);
    return nullptr;
  }
  return start(launch.shape.backward ? "BackwardTiles" : "ForwardTiles", launch.shape.is_far ? "" : " RULES",
               launch);
}

}  // namespace

int most_shared_bytes() { return nanobind::cast<int>(launcher->attr("most_shared_bytes")()); }

void launch_by_name(const std::string& kernel, Index blocks, int threads, int shared_bytes,
                    const void* argument) {
  (*launcher)(kernel.c_str(), blocks, threads, shared_bytes, reinterpret_cast<std::uintptr_t>(argument));
}

}  // namespace gpu

template <class S>
template <class...>
const char* Engine<Cuda<S>>::tiles(const void* rule, const gpu::TileLaunch& asked) {
  return gpu::start_attention(rule, asked);
}

template <class S>
const char* Engine<Cuda<S>>::curve_tiles(bool backward, const gpu::TileLaunch& asked) {
  return gpu::start("CurveTiles", to_text(", ", backward), asked);
}

}  // namespace attnpos::detail

NB_MODULE(_cuda, module) {
  using namespace attnpos;
  using python::operator""_name;
  python::define_run(module, [](python::Arguments& given) {
    constexpr const char* way_out =
        "; use the CPU, or backend=\"dense\", whose memory is quadratic in the tokens";
    require(!given.in_double(), "the CUDA kernel takes no float64, among a rule's inputs either", way_out);
    const nanobind::object launcher = given.call.attr("launcher"_name);
    detail::gpu::launcher = &launcher;
    return python::run<Cuda<float>>(
        given,
        [](kernel::ProblemOn<Cuda<float>>& problem) {
          if (problem.terms.empty()) return;
          problem.terms[0].rule.tiles = detail::gpu::start_attention;
          problem.terms[0].rule.tile_rules = static_cast<int>(problem.terms.size());
        },
        [&](const kernel::Sizes& sizes) {
          if (sizes.why_not_tiles != nullptr)
            throw_error("the CUDA kernel cannot take this call: ", sizes.why_not_tiles, way_out);
        });
  });
}
