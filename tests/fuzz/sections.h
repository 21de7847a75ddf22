#pragma once

#include "support/bytes.h"

// No mutation of a real container gets past its checksums. So an input may instead be a list of
// sections, each "\n#section NAME\n" and its bytes, from which a sound container is built.

namespace offramp::fuzz {

bool has_sections(const Bytes& input);

/// Each section is an entry.
Bytes as_zip(const Bytes& input);

/// The first section is the manifest, and is named by the format's version. Where it holds another
/// section's name, it gets that one's place and checksum.
Bytes as_program(const Bytes& input);

}  // namespace offramp::fuzz
