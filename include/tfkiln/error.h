#pragma once

#include <stdexcept>

#define TFKILN_API __attribute__((visibility("default")))

namespace tfkiln {

/// Base of everything tfkiln throws. The message names the file, node or input at fault.
struct TFKILN_API Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A file is missing, unreadable, damaged or of the wrong kind.
struct TFKILN_API FileError : Error {
  using Error::Error;
};

/// The model is malformed, or lacks the tags, signature or tensor that was asked for.
struct TFKILN_API ModelError : Error {
  using Error::Error;
};

/// The model is valid TensorFlow, but needs something that tfkiln cannot run.
struct TFKILN_API UnsupportedError : ModelError {
  using ModelError::ModelError;
};

/// An input or option has the wrong name, dtype, shape or value.
struct TFKILN_API InputError : Error {
  using Error::Error;
};

/// The device, its driver or one of its libraries is missing or failed.
struct TFKILN_API DeviceError : Error {
  using Error::Error;
};

}  // namespace tfkiln
