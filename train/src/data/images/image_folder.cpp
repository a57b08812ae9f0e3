#include <algorithm>
#include <filesystem>
#include <map>

#include "data/examples.h"
#include "data/images/codecs.h"
#include "pullback/train/data/images.h"

namespace pullback::data::datasets {
namespace {

namespace fs = std::filesystem;
using serialize::detail::in_quotes;
using Names = std::vector<std::string>;

bool is_among(std::string name, std::initializer_list<std::string_view> names) {
  for (char& c : name)
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  return std::ranges::count(names, name) > 0;
}

// What systems and archivers leave among people's files. Some of it holds thumbnails, or has an image's name.
bool is_hidden(const std::string& name) {
  return name.starts_with('.') || is_among(name, {"__macosx", "@eadir", "$recycle.bin", "system volume information",
                                                  "lost+found", "__pycache__"});
}

// A folder's visible entries, each kind sorted. Links are followed.
struct Contents {
  explicit Contents(const fs::path& folder) {
    std::error_code error, unknown_kind;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
      if (std::string name = entry->path().filename(); !is_hidden(name))
        (entry->is_directory(unknown_kind) ? folders : files).push_back(std::move(name));
    PULLBACK_CHECK(!error, FileError, "cannot list the folder {}: {}.", in_quotes(folder.native()), error.message());
    std::ranges::sort(folders);
    std::ranges::sort(files);
  }

  Names folders, files;
};

bool starts_as_image(const std::string& path) {
  if (std::error_code error; !fs::is_regular_file(path, error)) return false;
  const serialize::detail::SourcePtr file = serialize::detail::open_file(path);
  const std::string_view format =
      data::detail::format_of(file->read_text(0, std::min<uint64_t>(file->size(), data::detail::kSignatureBytes)));
  return format == "PNG" || format == "JPEG";
}

// Collects images in torchvision's order: by the path of their folder, and then by name.
class Walk {
 public:
  Walk(const std::string& root, const ImageFolderOptions& options) : options_(options), ancestors_{root} {}

  void add_class(const fs::path& folder) {
    std::map<std::string, Names> files;
    list(folder, files);
    for (const auto& [parent, names] : files)
      for (const std::string& name : names) add_file(fs::path(parent) / name);
  }

  Names images, other_formats;

 private:
  void list(const fs::path& folder, std::map<std::string, Names>& files) {
    // A link that leads back up would never end.
    for (std::error_code error; const fs::path& ancestor : ancestors_)
      if (fs::equivalent(ancestor, folder, error)) return;
    Contents contents(folder);
    files[folder] = std::move(contents.files);
    ancestors_.push_back(folder);
    for (const std::string& name : contents.folders) list(folder / name, files);
    ancestors_.pop_back();
  }

  // The usual names are taken on trust, since opening a million files would take minutes.
  void add_file(const fs::path& path) {
    if (options_.is_valid_file() && !options_.is_valid_file()(path)) return;
    const std::string extension = path.extension();
    if (is_among(extension, {".png", ".jpg", ".jpeg"}) || starts_as_image(path))
      images.push_back(path);
    else if (is_among(extension, {".avif", ".bmp", ".gif", ".heic", ".heif", ".jp2", ".jxl", ".pgm", ".ppm", ".tif",
                                  ".tiff", ".webp"}))
      other_formats.push_back(path);
  }

  const ImageFolderOptions& options_;
  std::vector<fs::path> ancestors_;
};

void check_folders_are_classes(const std::string& root, const Names& folders) {
  const auto is_split = [](const std::string& name) {
    return is_among(name, {"train", "training", "val", "valid", "validation", "test", "testing"});
  };
  PULLBACK_CHECK(!std::ranges::all_of(folders, is_split), FileError,
                 "the folders in {} are splits, not classes. Give one of them, such as {}.", in_quotes(root),
                 in_quotes((fs::path(root) / folders[0]).native()));
}

void check_folders_are_among(const Names& classes, const std::string& root, const Names& folders) {
  Names sorted = classes;
  std::ranges::sort(sorted);
  const auto repeated = std::ranges::adjacent_find(sorted);
  PULLBACK_CHECK(repeated == sorted.end(), ValueError, "the class {} is given twice.", in_quotes(*repeated));
  for (const std::string& folder : folders)
    PULLBACK_CHECK(std::ranges::binary_search(sorted, folder), FileError,
                   "{} has the folder {}, which is not among the {} classes given.", in_quotes(root), in_quotes(folder),
                   classes.size());
}

}  // namespace

// Shared by the copies that a loader's workers get.
struct ImageFolder::Listing {
  Names classes, paths;
  Tensor targets;
};

ImageFolder::ImageFolder(const std::string& root, const ImageFolderOptions& options) : options_(options.image()) {
  PULLBACK_OP("ImageFolder");
  const Names folders = Contents(root).folders;
  PULLBACK_CHECK(!folders.empty(), FileError,
                 "{} has no folders. Give the one that holds a folder of images for each class.", in_quotes(root));
  const bool are_classes_given = !options.classes().empty();
  are_classes_given ? check_folders_are_among(options.classes(), root, folders)
                    : check_folders_are_classes(root, folders);
  const Names& classes = are_classes_given ? options.classes() : folders;

  Walk walk(root, options);
  std::vector<int64_t> labels;
  std::string empty_class;
  for (int64_t label = 0; const std::string& name : classes) {
    if (std::ranges::binary_search(folders, name)) walk.add_class(fs::path(root) / name);
    if (walk.images.size() == labels.size() && empty_class.empty()) empty_class = name;
    labels.resize(walk.images.size(), label++);
  }
  // Training on the rest would go unnoticed.
  PULLBACK_CHECK(
      walk.other_formats.empty(), FileError,
      "images in formats other than PNG and JPEG cannot be read, and there are {}, the first being {}. Convert "
      "them, or leave them out with ImageFolderOptions' is_valid_file.",
      walk.other_formats.size(), in_quotes(walk.other_formats[0]));
  // A stray folder would shift the labels of the classes after it.
  PULLBACK_CHECK(empty_class.empty() || (are_classes_given && !labels.empty()), FileError,
                 "the class {} in {} has no PNG or JPEG images. Remove its folder, or keep its label by giving "
                 "ImageFolderOptions' classes.",
                 in_quotes(empty_class), in_quotes(root));

  Tensor targets = allocate(static_cast<int64_t>(labels.size()), kLong, kCPU);
  std::ranges::copy(labels, targets.data_ptr<int64_t>());
  listing_ = std::make_shared<Listing>(Listing{classes, std::move(walk.images), std::move(targets)});
}

Example<> ImageFolder::get(size_t index) {
  PULLBACK_OP("ImageFolder::get");
  Tensor target = slice_at(listing_->targets, index).clone();
  return {load_image(listing_->paths[index], options_), std::move(target)};
}

std::optional<size_t> ImageFolder::size() const { return listing_->paths.size(); }
const Names& ImageFolder::classes() const { return listing_->classes; }
const Names& ImageFolder::paths() const { return listing_->paths; }
const Tensor& ImageFolder::targets() const { return listing_->targets; }

}  // namespace pullback::data::datasets
