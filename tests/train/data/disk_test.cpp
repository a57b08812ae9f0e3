// Data sets and images as they lie on disk. fixtures/make_data.py says what its files hold.
#include <array>

#include "pullback/ops/ops.h"
#include "pullback/train/data/data.h"
#include "support/folder.h"
#include "support/standard_error.h"
#include "support/testing.h"

using namespace pullback;
using namespace pullback::data;
using namespace testing;
using namespace std::string_literals;
using datasets::ImageFolder;
using datasets::ImageFolderOptions;
using Names = std::vector<std::string>;

namespace {

const std::string kFixtures = "tests/train/io/fixtures";
constexpr auto kTest = datasets::MNIST::Mode::kTest;

std::string fixture(const std::string& name) { return read_file("tests/train/data/fixtures/" + name); }

void put(const std::filesystem::path& path, const std::string& bytes) {
  std::filesystem::create_directories(path.parent_path());
  write_file(path, bytes);
}

// One image of 2 rows and 3 columns.
void put_idx(const std::string& stem, char label) {
  put(stem + "-images-idx3-ubyte", "\0\0\10\3\0\0\0\1\0\0\0\2\0\0\0\3\1\2\3\4\5\6"s);
  put(stem + "-labels-idx1-ubyte", "\0\0\10\1\0\0\0\1"s + label);
}

Tensor png_samples(int64_t channels, int depth) {
  return arange(35 * channels).mul(4099).remainder(1 << depth).view({5, 7, channels}).permute({2, 0, 1});
}

Tensor png_image(int64_t channels, int depth) { return png_samples(channels, depth).to(kFloat).div((1 << depth) - 1); }

std::string with_orientation(std::string jpeg, char orientation) {
  const std::string xmp = "\xff\xe1\0\7http:"s;
  return jpeg.insert(
      2, xmp + "\xff\xe1\0\x22"s + "Exif\0\0II*\0\10\0\0\0\1\0\x12\1\3\0\1\0\0\0"s + orientation + std::string(7, 0));
}

}  // namespace

TEST_CASE("MNIST reads plain and gzipped IDX files, and says what is wrong with others") {
  datasets::MNIST images(kFixtures, kTest);
  CHECK((images.size() == 3 && holds(images.targets(), {7, 0, 9})));
  CHECK(
      close(images.get(1).data.mul(255), constant({80, 90, 100, 110, 120, 130, 140, 150}, {1, 2, 4}).to(kFloat), 1e-6));
  CHECK_REFUSED(images.get(3), IndexError, "3");
  CHECK_REFUSED(datasets::MNIST(kFixtures), FileError, "train-images-idx3-ubyte", kFixtures);

  const Folder folder;
  const std::string packed = read_file(kFixtures + "/t10k-images-idx3-ubyte.gz");
  const std::string labels = read_file(kFixtures + "/t10k-labels-idx1-ubyte");
  std::string flipped = packed, fewer = labels.substr(0, 10);
  flipped[packed.size() - 6] ^= 1;
  fewer[7] = 2;
  const std::string huge = std::string("\0\0\x08\x03", 4) + std::string(12, '\xff');
  const std::vector<std::array<std::string, 3>> cases = {{packed.substr(0, 30), labels, "truncated"},
                                                         {packed.substr(0, packed.size() - 2), labels, "truncated"},
                                                         {flipped, labels, "damaged"},
                                                         {"<html>Not found</html>", labels, "not an IDX file"},
                                                         {huge, labels, "limit"},
                                                         {"", labels, "truncated"},
                                                         {packed, labels.substr(0, 10), "truncated"},
                                                         {packed, labels + "x", "longer"},
                                                         {packed, fewer, "2 labels"}};
  for (const auto& each : cases) {
    write_file(folder / "t10k-images-idx3-ubyte.gz", each[0]);
    write_file(folder / "t10k-labels-idx1-ubyte", each[1]);
    CHECK_REFUSED(datasets::MNIST(folder.path(), kTest), FileError, each[2], folder.path());
  }
}

TEST_CASE("CIFAR-10 reads its five parts in order") {
  const Folder folder;
  for (char part = 1; part <= 5; ++part)
    write_file(folder / ("data_batch_" + std::to_string(part) + ".bin"),
               part + std::string(1024, '\0') + std::string(1024, 51) + std::string(1024, '\xff'));
  datasets::CIFAR10 images(folder.path());
  CHECK(holds(images.targets(), {1, 2, 3, 4, 5}));
  CHECK(holds(images.get(4).data.mean({1, 2}), {0, 0.2, 1}, 1e-6));
  for (const auto& each : {std::pair(std::string(4000, 1), "truncated"), {std::string(3073, 'x'), "label 120"}}) {
    write_file(folder / "test_batch.bin", each.first);
    CHECK_REFUSED(datasets::CIFAR10(folder.path(), kTest), FileError, each.second);
  }
}

TEST_CASE("CIFAR-10's Python version is read from torchvision's root") {
  const Folder root;
  const std::string batch = fixture("test_batch"), path = root / "cifar-10-batches-py/test_batch";
  put(path, batch);
  for (const char* folder : {"", "cifar-10-batches-py"}) {
    const datasets::CIFAR10 images(root / folder, kTest);
    CHECK(holds(images.targets(), {6, 9}));
    CHECK(same_bits(images.images(), arange(6144).remainder(251).view({2, 3, 32, 32}).div(255)));
  }
  CHECK_REFUSED(datasets::CIFAR10(root.path()), FileError, "data_batch_1", "cifar-10-batches-py");
  const auto with_labels = [&](const char* labels) {
    return std::string(batch).replace(batch.find("K\6K\11"), 4, labels);
  };
  const std::vector<std::array<std::string, 2>> cases = {
      {with_labels("K\6"), "1 labels"}, {with_labels("K\6K\12"), "label 10"}, {batch.substr(0, 3000), "truncated"}};
  for (const auto& each : cases) {
    write_file(path, each[0]);
    CHECK_REFUSED(datasets::CIFAR10(root.path(), kTest), FileError, path, each[1]);
  }
}

TEST_CASE("MNIST and its kin are found from any folder of torchvision's layout") {
  const Folder root;
  put_idx(root / "FashionMNIST/raw/t10k", 1);
  for (const char* folder : {"", "FashionMNIST", "FashionMNIST/raw/"}) {
    CHECK(holds(datasets::MNIST(root / folder, kTest).targets(), {1}));
    CHECK(holds(datasets::FashionMNIST(root / folder, kTest).targets(), {1}));
  }
  CHECK_REFUSED(datasets::KMNIST(root.path(), kTest), FileError, "t10k-images-idx3-ubyte", "KMNIST/raw");
  put_idx(root / "KMNIST/raw/t10k", 2);
  CHECK_REFUSED(datasets::MNIST(root.path(), kTest), FileError, "FashionMNIST, KMNIST");
  put_idx(root / "MNIST/raw/t10k", 3);
  CHECK(holds(datasets::MNIST(root.path(), kTest).targets(), {3}));
  CHECK(holds(datasets::KMNIST(root.path(), kTest).map(transforms::Stack<>()).get_batch({0}).target, {2}));
  std::filesystem::remove(root / "MNIST/raw/t10k-labels-idx1-ubyte");
  CHECK_REFUSED(datasets::MNIST(root.path(), kTest), FileError, "t10k-labels-idx1-ubyte", "beside");
}

TEST_CASE("EMNIST has splits, and its images are turned upright") {
  const Folder root;
  put_idx(root / "EMNIST/raw/emnist-letters-train", 26);
  const Tensor upright = constant({1, 4, 2, 5, 3, 6}, {1, 1, 3, 2}).to(kFloat).div(255);
  CHECK(same_bits(datasets::EMNIST(root.path(), "letters").images(), upright));
  CHECK(same_bits(datasets::MNIST(root / "EMNIST/raw").images(), upright));
  put_idx(root / "EMNIST/raw/gzip/emnist-digits-train", 9);
  put_idx(root / "EMNIST/raw/gzip/emnist-digits-test", 8);
  CHECK(holds(datasets::EMNIST(root / "EMNIST", "digits", kTest).targets(), {8}));
  CHECK_REFUSED(datasets::MNIST(root.path()), FileError, "EMNIST letters, EMNIST digits");
  CHECK_REFUSED(datasets::EMNIST(root.path(), "balanced"), FileError, "emnist-balanced-train-images");
  CHECK_REFUSED(datasets::EMNIST(root.path(), "Letters"), ValueError, "byclass", "\"Letters\"");
}

TEST_CASE("every kind of PNG gives its samples") {
  const auto unchanged = [](const std::string& name) { return decode_image(fixture(name), ImageMode::kUnchanged); };
  for (int channels = 1; const std::string kind : {"gray", "gray_alpha", "rgb", "rgba"}) {
    for (const int depth : {8, 16})
      CHECK(same_bits(unchanged(kind + "_" + std::to_string(depth) + ".png"), png_image(channels, depth)));
    ++channels;
  }
  CHECK(same_bits(unchanged("gray_2.png"), png_image(1, 2)));
  CHECK(same_bits(unchanged("interlaced.png"), png_image(3, 8)));
  CHECK(same_bits(unchanged("annotated.png"), png_image(3, 8).flip({1, 2})));
  const Tensor index = png_samples(1, 4);
  CHECK(same_bits(unchanged("palette.png"),
                  cat({index, 2 * index, 255 - index, where(index < 2, 51 * index, 255)}).div(255)));
}

TEST_CASE("a mode gives the same channels whatever the file has") {
  const Tensor gray = png_image(2, 8), color = png_image(4, 16);
  CHECK(same_bits(decode_image(fixture("gray_alpha_8.png")), stack({gray[0], gray[0], gray[0]})));
  CHECK(same_bits(decode_image(fixture("rgba_16.png")), color.slice(0, 0, 3)));
  CHECK(same_bits(decode_image(fixture("rgb_8.png"), ImageMode::kRGBA), cat({png_image(3, 8), ones({1, 5, 7})})));
  CHECK(close(decode_image(fixture("rgba_16.png"), ImageMode::kGrayAlpha),
              stack({0.299 * color[0] + 0.587 * color[1] + 0.114 * color[2], color[3]}), 1e-6));
  CHECK(same_bits(decode_image(encode_png(gray[0].expand({3, 5, 7})), ImageMode::kGray), gray.slice(0, 0, 1)));
}

TEST_CASE("every kind of JPEG gives its colours, and harmless flaws change nothing") {
  const auto centres = [](const char* name) {
    return decode_image(fixture(name)).select(1, 8).slice(1, 8, 48, 16).t();
  };
  for (const char* name : {"baseline.jpg", "progressive.jpg", "cmyk.jpg"})
    CHECK(holds(centres(name), {0.8, 0.2, 0, 0, 0.6, 0.4, 0.2, 0.4, 1}, 2.0 / 255));
  CHECK(holds(centres("gray.jpg").select(1, 2), {0.3566, 0.3978, 0.4086}, 1.0 / 255));

  const std::string file = fixture("baseline.jpg"), body = file.substr(0, file.size() - 2);
  std::string padded = file;
  padded.insert(file.find("\xff\xdb"), 3, '\0');
  for (const std::string& flawed : {body, body + "\0\0\0\xff\xd9"s, file + "a phone's video", padded})
    CHECK(same_bits(decode_image(flawed), decode_image(file)));
}

TEST_CASE("an image is turned as its EXIF orientation says") {
  const std::string file = fixture("progressive.jpg");
  const Tensor stored = decode_image(file);
  // The fixture's rows are alike, so the PNG below covers their order.
  CHECK(same_bits(decode_image(with_orientation(file, 6)), stored.rot90(-1, {1, 2})));
  CHECK(same_bits(decode_image(with_orientation(file, 9)), stored));
  CHECK(same_bits(decode_image(with_orientation(file, 6), ImageOptions().apply_exif_orientation(false)), stored));

  const Tensor plain = png_image(3, 16);
  const std::array<Tensor, 7> shown = {plain.flip(2),           plain.rot90(2, {1, 2}),
                                       plain.flip(1),           plain.transpose(1, 2),
                                       plain.rot90(-1, {1, 2}), plain.transpose(1, 2).rot90(2, {1, 2}),
                                       plain.rot90(1, {1, 2})};
  for (int orientation = 2; orientation <= 8; ++orientation)
    CHECK(same_bits(decode_image(fixture("orientation_" + std::to_string(orientation) + ".png")),
                    shown[orientation - 2]));
}

TEST_CASE("a damaged image is refused by name, and no pixel is made up") {
  for (const char* name : {"baseline.jpg", "progressive.jpg", "interlaced.png"}) {
    const std::string file = fixture(name);
    const Tensor whole = decode_image(file);
    for (size_t size = 4; size < file.size(); ++size) {
      INFO(name << " cut to " << size);
      Tensor image;
      const std::string error = error_of([&] { image = decode_image(file.substr(0, size)); });
      CHECK((error.empty() ? same_bits(image, whole) : mentions(error, {"truncated"})));
    }
  }
  std::string flipped = fixture("rgb_8.png"), huge = fixture("baseline.jpg"), holed = huge;
  flipped[60] ^= 1;
  huge.replace(huge.find("\xff\xc0") + 5, 4, "\xf0\0\xf0\0"s);
  holed.erase(holed.size() - 22, 20);
  const std::string boastful = flipped.substr(0, 33) + "\x7f\0\0\0"s + "eXIf";
  const Folder folder;
  const std::vector<std::array<std::string, 2>> cases = {{boastful, "truncated"},
                                                         {flipped, "damaged PNG"},
                                                         {holed, "cannot be decoded"},
                                                         {huge, "limit of 268435456 pixels"},
                                                         {"", "empty"},
                                                         {"RIFF0000WEBPVP8 ", "WebP"},
                                                         {"<html>", "HTML"},
                                                         {"text", "not a PNG or JPEG"}};
  for (const auto& each : cases) {
    write_file(folder / "cat.jpg", each[0]);
    CHECK_REFUSED(load_image(folder / "cat.jpg"), FileError, folder / "cat.jpg", each[1]);
  }
  const std::string small = fixture("rgb_8.png");
  CHECK(decode_image(small, ImageOptions().max_pixels(35)).numel() == 105);
  CHECK_REFUSED(decode_image(small, ImageOptions().max_pixels(34)), FileError, "5 rows of 7", "max_pixels");
  CHECK_REFUSED(decode_image(small, ImageOptions().resize(100000)), FileError, "100000 rows of 140000");
}

TEST_CASE("resizing and cropping follow torchvision") {
  using transforms::CenterCrop, transforms::Resize;
  const Tensor squares = arange(24.0).square().view({1, 4, 6});
  // From PyTorch's antialiased interpolation.
  CHECK(holds(Resize<>(2)(squares), {43.122452, 64.428574, 91.591843, 226.306122, 281.285706, 342.122467}, 1e-6));
  CHECK(Resize<>(3)(squares.transpose(1, 2)).sizes() == IntArrayRef{1, 4, 3});
  CHECK(holds(Resize<>({1, 1})(constant({0, 255}, {1, 2}).to(kByte)), {128}));
  const Tensor row = arange(1.0, 7).view({1, 6});
  CHECK(holds(CenterCrop<>({1, 5})(row), {1, 2, 3, 4, 5}));
  CHECK(holds(CenterCrop<>({1, 3})(row), {3, 4, 5}));
  CHECK(holds(CenterCrop<>({1, 9})(row), {0, 1, 2, 3, 4, 5, 6, 0, 0}));
  CHECK_REFUSED(Resize<>(0)(squares), ValueError, "[0]");
  CHECK_REFUSED(CenterCrop<>(-1)(squares), ValueError, "-1");
  CHECK_REFUSED(Resize<>(2)(arange(3.0)), ShapeError, "rows and columns");

  const std::string file = fixture("rgb_16.png");
  CHECK(close(decode_image(file, ImageOptions().resize(3).center_crop(2)),
              CenterCrop<>(2)(Resize<>(3)(png_image(3, 16))), 1e-6));
  CHECK(decode_image(file, ImageOptions().resize({9, 2})).sizes() == IntArrayRef{3, 9, 2});
}

TEST_CASE("a tensor is written as a PNG") {
  const Folder folder;
  for (int64_t channels = 1; channels <= 4; ++channels) {
    const Tensor image = png_image(channels, 8), deep = png_samples(channels, 16).to(kUInt16);
    save_png(image.clone().requires_grad_(), folder / "image.png");
    CHECK(same_bits(load_image(folder / "image.png", ImageMode::kUnchanged), image));
    CHECK(encode_png(png_samples(channels, 8).to(kByte)) == read_file(folder / "image.png"));
    CHECK(same_bits(decode_image(encode_png(deep), ImageMode::kUnchanged), png_image(channels, 16)));
  }
  CHECK(holds(decode_image(encode_png(eye(2).to(kBool)), ImageMode::kGray), {1, 0, 0, 1}));
  const StandardError log;
  CHECK(holds(decode_image(encode_png(constant({-1, 0.199, 3}, {1, 3})), ImageMode::kGray), {0, 0.2, 1}, 1e-6));
  CHECK(mentions(log.text(), {"from -1 to 3"}));
  CHECK_REFUSED(save_png(constant({NAN}, {1, 1}), folder / "other.png"), ValueError, "NaN");
  CHECK_REFUSED(save_png(zeros({5, 7, 3}), folder / "other.png"), ShapeError, "[5, 7, 3]", "channels");
  CHECK_REFUSED(save_png(zeros({0, 7}), folder / "other.png"), ShapeError, "[0, 7]");
  CHECK_REFUSED(save_png(zeros({5, 7}, kLong), folder / "other.png"), TypeError, "int64");
  CHECK(folder.count() == 1);
}

TEST_CASE("an image folder takes every image, in torchvision's order, and nothing else") {
  const Folder root;
  const Names images = {"Zebra/z.PNG",    "cat/10.jpg",    "cat/2.JPEG", "cat/no extension",
                        "cat/a-b/1.jfif", "cat/a/b/1.png", "é/1.jpg"};
  Names paths;
  for (const std::string& name : images) {
    paths.push_back(root / name);
    put(paths.back(), fixture(paths.size() % 2 ? "gray_16.png" : "cmyk.jpg"));
  }
  for (const char* name : {".DS_Store", "cat/._10.jpg", "cat/Thumbs.db", "cat/10.xml", "cat/@eaDir/10.jpg/small.jpg",
                           "__MACOSX/cat/1.jpg", ".ipynb_checkpoints/1.png", "README.png"})
    put(root / name, "no image");
  std::filesystem::create_directory_symlink("..", root / "cat/a/loop");
  std::filesystem::create_directory_symlink("..", root / "cat/up");

  ImageFolder folder(root.path(), ImageOptions().resize(4).center_crop(4));
  CHECK(folder.classes() == Names{"Zebra", "cat", "é"});
  CHECK(folder.paths() == paths);
  const auto loader =
      make_data_loader<samplers::SequentialSampler>(folder.map(transforms::Stack<>()), DataLoaderOptions(7).workers(2));
  const Example<> batch = *loader->begin();
  CHECK((batch.data.sizes() == IntArrayRef{7, 3, 4, 4} && holds(batch.target, {0, 1, 1, 1, 1, 1, 2})));
  CHECK(same_bits(batch.data[1], load_image(paths[1], ImageOptions().resize(4).center_crop(4))));
  CHECK_REFUSED(folder.get(7), IndexError, "7");
  write_file(paths[2], "");
  CHECK_REFUSED(folder.get(2), FileError, paths[2], "empty");
}

TEST_CASE("an image folder refuses what would lose images or shift labels") {
  const Folder root;
  const std::string train = root / "train", val = root / "val";
  for (const char* name : {"train/cat/1.png", "train/dog/1.png", "val/dog/1.png"})
    put(root / name, fixture("rgb_8.png"));
  const auto same_classes = ImageFolderOptions().classes(ImageFolder(train).classes());
  CHECK(holds(ImageFolder(val, same_classes).targets(), {1}));
  CHECK_REFUSED(ImageFolder(train, ImageFolderOptions().classes({"dog"})), FileError, "\"cat\"", "not among");
  CHECK_REFUSED(ImageFolder(val, ImageFolderOptions().classes({"dog", "dog"})), ValueError, "twice");
  CHECK_REFUSED(ImageFolder(root.path()), FileError, "splits", train);
  CHECK_REFUSED(ImageFolder(train + "/cat"), FileError, "no folders");
  CHECK_REFUSED(ImageFolder(root / "absent"), FileError, root / "absent", "No such file");
  put(val + "/cat/notes.txt", "");
  CHECK_REFUSED(ImageFolder(val), FileError, "\"cat\"", "no PNG or JPEG");
  CHECK(ImageFolder(val, same_classes).size() == 1);
  put(train + "/dog/2.WEBP", "RIFF0000WEBP");
  CHECK_REFUSED(ImageFolder(train), FileError, "dog/2.WEBP", "is_valid_file");
  const auto is_png = [](const std::string& path) { return path.ends_with(".png"); };
  CHECK(ImageFolder(train, ImageFolderOptions().is_valid_file(is_png)).size() == 2);
}
