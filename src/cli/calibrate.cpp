#include "cli/commands.h"

namespace offramp::cli {

void calibrate(const Request& /*request*/) {}

}  // namespace offramp::cli
