#include <vips/vips8>

#include <algorithm>
#include <memory>

#include "vit/images.hpp"

namespace attnpos::examples {
namespace {

using vips::VImage;

constexpr Index most_pixels = Index{1} << 28;

void start_vips() {
  [[maybe_unused]] static const bool started = [] {
    if (VIPS_INIT("attnpos") != 0) throw_error("libvips did not start: ", vips_error_buffer());
    vips_cache_set_max(0);
    vips_concurrency_set(1);  // images are small and many
    g_log_set_handler(
        "VIPS", G_LOG_LEVEL_WARNING, [](const char*, GLogLevelFlags, const char*, void*) {}, nullptr);
    return true;
  }();
}

template <class Read>
auto with_image(const std::filesystem::path& path, const Read& read) {
  start_vips();
  try {
    // Through a source, since libvips takes brackets in a file's name for options.
    return read(VImage::new_from_source(vips::VSource::new_from_file(path.c_str()), "",
                                        VImage::option()->set("fail_on", VIPS_FAIL_ON_WARNING)));
  } catch (const vips::VError& error) {
    const std::string cause = error.what();
    vips_error_clear();
    throw_error(path.string(), " is cut off, damaged or no image (", cause.substr(0, cause.find('\n')),
                "); replace or remove it");
  }
}

int colour_bands(const VImage& image) { return image.bands() - (image.has_alpha() ? 1 : 0); }
VImage colours_of(const VImage& image) {
  return image.extract_band(0, VImage::option()->set("n", colour_bands(image)));
}

VImage as_bytes(const VImage& image, DeepRange range) {
  VImage bytes = (colours_of(image) - range.offset) / range.step;
  if (image.has_alpha()) bytes = bytes.bandjoin(image[image.bands() - 1] / 257);
  const VipsInterpretation kind = image.interpretation() == VIPS_INTERPRETATION_CMYK
                                      ? VIPS_INTERPRETATION_CMYK
                                  : colour_bands(image) < 3 ? VIPS_INTERPRETATION_B_W
                                                            : VIPS_INTERPRETATION_sRGB;
  return bytes.rint().cast(VIPS_FORMAT_UCHAR).copy(VImage::option()->set("interpretation", kind));
}

}  // namespace

DeepRange DeepRange::of(double least, double most) {
  DeepRange range{least > most - least && most - least < 32768 ? least : 0, 1};
  if (most <= 255) range.offset = 0;
  while ((most - range.offset) / range.step >= 255.5 && range.step < 256) range.step *= 2;
  return range.step < 256 ? range : DeepRange{};
}

ImageFile::ImageFile(std::filesystem::path path) : path_(std::move(path)) {
  require(std::filesystem::is_regular_file(path_), path_.string(), " is not a file");
  with_image(path_, [&](const VImage& image) {
    shape_ = {image.height(), image.width(), colour_bands(image) < 3 ? 1 : 3};
    if (vips_image_get_orientation_swap(image.get_image()) != 0) std::swap(shape_.height, shape_.width);
    deep_ = image.format() == VIPS_FORMAT_USHORT;
    require(deep_ || image.format() == VIPS_FORMAT_UCHAR, path_.string(), " has samples of the type ",
            vips_enum_nick(VIPS_TYPE_BAND_FORMAT, image.format()), "; save it with 8 or 16 unsigned bits");
  });
  require(shape_.height * shape_.width <= most_pixels, path_.string(), " has ", shape_.width, " x ",
          shape_.height, " pixels, above the limit of ", most_pixels);
}

bool ImageFile::is_image(const std::filesystem::path& path) {
  std::string ending = path.extension().string();
  std::transform(ending.begin(), ending.end(), ending.begin(), g_ascii_tolower);
  for (const char* known : {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".gif", ".bmp", ".tif", ".tiff",
                            ".pgm", ".ppm", ".heic", ".avif"}) {
    if (ending == known) return true;
  }
  start_vips();
  return vips_foreign_is_a("pngload", path.c_str()) != 0 || vips_foreign_is_a("jpegload", path.c_str()) != 0;
}

std::optional<std::pair<double, double>> ImageFile::deep_samples() const {
  if (!deep_) return {};
  return with_image(path_, [](const VImage& image) {
    return std::pair{colours_of(image).min(), colours_of(image).max()};
  });
}

std::vector<std::uint8_t> ImageFile::pixels(ImageShape shape, DeepRange range) const {
  return with_image(path_, [&](VImage image) {
    if (vips_image_get_orientation(image.get_image()) > 1) image = image.autorot();
    if (deep_) image = as_bytes(image, range);
    const VipsInterpretation wanted =
        shape.channels == 1 ? VIPS_INTERPRETATION_B_W : VIPS_INTERPRETATION_sRGB;
    if (image.interpretation() != wanted) image = image.colourspace(wanted);
    if (image.has_alpha()) image = image.flatten(VImage::option()->set("background", 255.0));
    if (image.height() != shape.height || image.width() != shape.width) {
      image = image.thumbnail_image(
          static_cast<int>(shape.width),
          VImage::option()->set("height", static_cast<int>(shape.height))->set("size", VIPS_SIZE_FORCE));
    }
    std::size_t size = 0;
    const std::unique_ptr<std::uint8_t, void (*)(void*)> bytes(
        static_cast<std::uint8_t*>(image.write_to_memory(&size)), g_free);
    require(static_cast<Index>(size) == shape.size(), path_.string(), " has ", image.bands(),
            " channels, which are neither grey nor colour");
    return std::vector<std::uint8_t>(bytes.get(), bytes.get() + size);
  });
}

}  // namespace attnpos::examples
