#pragma once

#include <exception>
#include <memory>
#include <string>

#include "pullback/core/call_site.h"

#pragma GCC visibility push(default)
namespace pullback {

/// A stack as text, a line for each frame. libtorch holds it by pointer, so `backtrace->get()` works too.
struct Backtrace : std::string {
  const Backtrace* operator->() const { return this; }
  const std::string& get() const { return *this; }
  explicit operator bool() const { return !empty(); }
};

/// What the library throws. It notes the running op, the user's line and the module's path when it is made.
class Error : public std::exception {
 public:
  explicit Error(std::string problem);
  Error(const Error&) = default;
  Error& operator=(const Error&) = default;

  /// `op (file:line, in module): problem`, then any notes.
  const char* what() const noexcept override;
  const char* what_without_backtrace() const noexcept { return what(); }
  /// The problem alone.
  std::string msg() const;
  CallSite site() const;
  /// The user's frames, innermost first.
  Backtrace backtrace() const;
  /// Empty outside a module.
  const std::string& module_path() const;

  /// Appends a paragraph to `what()`.
  void add_context(std::string note);

 private:
  struct Details;
  std::shared_ptr<Details> details_;
};

/// An argument's value is not allowed.
struct ValueError : Error {
  using Error::Error;
};
/// Shapes do not fit the op or each other.
struct ShapeError : ValueError {
  using ValueError::ValueError;
};
/// A position or a dimension is out of range.
struct IndexError : Error {
  using Error::Error;
};
/// A dtype is wrong for the op, or a tensor is undefined.
struct TypeError : Error {
  using Error::Error;
};
/// Operands are on different devices, or a device is missing or has failed.
struct DeviceError : Error {
  using Error::Error;
};
/// A device's memory ran out. The library stays usable.
struct OutOfMemoryError : Error {
  using Error::Error;
};
/// A gradient cannot be recorded or computed.
struct AutogradError : Error {
  using Error::Error;
};
/// A matrix is singular, or otherwise unfit for its factorisation.
struct LinAlgError : Error {
  using Error::Error;
};
/// A file is missing, damaged or of another kind, or cannot be written.
struct FileError : Error {
  using Error::Error;
};
/// The call is valid in libtorch and outside what this library covers.
struct NotImplementedError : Error {
  using Error::Error;
};

}  // namespace pullback
#pragma GCC visibility pop
