#pragma once

#include <string_view>

// Names what people often have in place of the file that they think they have.

namespace offramp {

/// Fails if the contents are what a failed download leaves: a Git LFS pointer, or a web page.
/// No real data starts as those do.
void refuse_placeholder(std::string_view contents);

/// Fails, saying what the contents are, if they are empty or of any known kind. For a file that has
/// turned out not to be of the kind that was wanted.
void refuse_lookalike(std::string_view contents);

}  // namespace offramp
