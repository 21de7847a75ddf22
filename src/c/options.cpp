#include "c/options.h"

#include "c/boundary.h"
#include "compiler/options/options.h"

using namespace offramp;
using namespace offramp::c;

OfframpStatus offramp_options_create(OfframpOptions** options, char** error) {
  return guarded(options, error, [] { return new OfframpOptions(); });
}

OfframpStatus offramp_options_set(OfframpOptions* options, const char* name, const char* value,
                                  char** error) {
  return guarded(error, [&] {
    OfframpOptions changed = given(options, "options");
    set_option(changed, find_option(given_text(name, "name")), given_text(value, "value"));
    *options = std::move(changed);
  });
}

void offramp_options_release(OfframpOptions* options) { delete options; }
