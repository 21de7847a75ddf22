#pragma once

namespace offramp {

/// Whether that GPU is in exclusive-process mode, where no second process can have a context.
bool admits_one_process(int index);

}  // namespace offramp
