#pragma once

/// \file
/// The tags, such as `kMean` and `kReLU`, that choose among the values of an option.

#include <cstdint>
#include <string>
#include <type_traits>

// clang-format off
#define PULLBACK_ENUM_TAGS(X)                                                                                      \
  X(kLinear) X(kConv1D) X(kConv2D) X(kConv3D) X(kConvTranspose1D) X(kConvTranspose2D) X(kConvTranspose3D)          \
  X(kSigmoid) X(kTanh) X(kReLU) X(kGELU) X(kSiLU) X(kMish) X(kLeakyReLU) X(kFanIn) X(kFanOut)                      \
  X(kConstant) X(kReflect) X(kReplicate) X(kCircular) X(kZeros) X(kBorder) X(kReflection) X(kValid) X(kSame)       \
  X(kNearest) X(kNearestExact) X(kBilinear) X(kBicubic) X(kTrilinear) X(kArea)                                     \
  X(kSum) X(kMean) X(kMax) X(kNone) X(kBatchMean) X(kRNN_TANH) X(kRNN_RELU) X(kLSTM) X(kGRU)
// clang-format on

#pragma GCC visibility push(default)
namespace pullback {
namespace enumtype {

#define PULLBACK_TAG_ID(name) name,
enum class Id : uint8_t { PULLBACK_ENUM_TAGS(PULLBACK_TAG_ID) };
#undef PULLBACK_TAG_ID

/// Such as `kSum`.
const char* name_of(Id id);

/// An option that is one of the listed tags. libtorch has a `std::variant` here, which is slow to compile.
template <class... Tags>
class OneOf {
 public:
  template <class Tag>
  requires(std::is_same_v<Tag, Tags> || ...) constexpr OneOf(Tag) : id_(Tag::id) {}

  constexpr Id id() const { return id_; }
  constexpr bool operator==(const OneOf& other) const { return id_ == other.id_; }

 private:
  Id id_;
};

template <class... Tags>
std::string get_enum_name(OneOf<Tags...> choice) {
  return name_of(choice.id());
}

}  // namespace enumtype

// Each tag has a type of its own, so that a tag which an option does not accept fails to compile.
#define PULLBACK_TAG(name)             \
  namespace enumtype {                 \
  struct name {                        \
    static constexpr Id id = Id::name; \
  };                                   \
  }                                    \
  inline constexpr enumtype::name name{};
PULLBACK_ENUM_TAGS(PULLBACK_TAG)
#undef PULLBACK_TAG

}  // namespace pullback

namespace std {

/// libtorch programs ask an option for its tag with this spelling.
template <class Tag, class... Tags>
constexpr bool holds_alternative(::pullback::enumtype::OneOf<Tags...> choice) {
  return choice == Tag();
}

}  // namespace std
#pragma GCC visibility pop
