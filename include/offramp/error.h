#pragma once

#include <stdexcept>

namespace offramp {

/// The base of everything Offramp throws. The message names the cause and may end in a hint.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option has an unknown name or an invalid value.
class OptionError : public Error {
 public:
  using Error::Error;
};

}  // namespace offramp
