#include <fmt/chrono.h>

#include "cli/commands.h"
#include "support/error.h"
#include "support/json.h"
#include "support/printable.h"
#include "support/store.h"

namespace offramp::cli {
namespace {

using Entries = std::vector<Store::Entry>;

ByteCount total_size(const Entries& entries) {
  ByteCount total = 0;
  for (const Store::Entry& entry : entries) total += entry.size;
  return total;
}

std::string last_use(const Store::Entry& entry) {
  using namespace std::chrono;
  const auto time = time_point_cast<system_clock::duration>(file_clock::to_sys(entry.last_used));
  return fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(system_clock::to_time_t(time)));
}

void print_json(const Store& store, const Entries& entries) {
  Json json = {{"folder", store.folder().string()},
               {"bytes", total_size(entries)},
               {"limit", store.limit()},
               {"entries", Json::array()}};
  for (const Store::Entry& entry : entries) {
    json["entries"].push_back({{"file", entry.path.filename().string()},
                               {"kind", entry.kind},
                               {"label", entry.label()},
                               {"bytes", entry.size},
                               {"last_used", last_use(entry)}});
  }
  fmt::print("{}\n", printable(dump(json, 2)));
}

void print_table(const Store& store, const Entries& entries) {
  fmt::print("{} holds {}: {} of {}\n", in_quotes(store.folder().string()),
             counted(entries.size(), "item"), byte_size(total_size(entries)),
             byte_size(store.limit()));
  for (const Store::Entry& entry : entries) {
    fmt::print("  {}  {:>9}  {:8} {}\n", last_use(entry), byte_size(entry.size), entry.kind,
               in_quotes(entry.label()));
  }
}

}  // namespace

void cache(const Request& request) {
  const std::optional<Store> store = open_store(request.options);
  if (!store) fail("there is no cache, since HOME is not set\n  hint: set OFFRAMP_CACHE_DIR");
  if (request.action == "clear") {
    const Entries entries = store->list();
    store->clear();
    for (const Store::Entry& left : store->list()) {
      // One that was used since is another process's new entry.
      require(entries.empty() || left.last_used > entries[0].last_used, "cannot remove {}",
              in_quotes(left.path.string()));
    }
    fmt::print(stderr, "removed {} of {}\n", counted(entries.size(), "item"),
               byte_size(total_size(entries)));
  }
  (request.json ? print_json : print_table)(*store, store->list());
}

}  // namespace offramp::cli
