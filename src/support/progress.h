#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <string>

namespace offramp {

/// Names work that may take long, such as "compiling". While any lives, a line every few seconds
/// says what is going on: in the log if that shows `Info`, and else on stderr if that is a terminal
/// and warnings are shown. Work that ends sooner says nothing. `Debug` shows how long each took.
class Progress {
 public:
  /// The first of those that live at once sets the period.
  explicit Progress(std::string work, std::chrono::milliseconds period = std::chrono::seconds(5));
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

 private:
  class Reporter;

  std::shared_ptr<Reporter> reporter_;
  std::list<std::string>::iterator entry_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace offramp
