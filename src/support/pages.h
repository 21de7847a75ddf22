#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

// Memory for weights. It comes straight from the system and goes straight back, so a model that is
// rewritten piece by piece leaves no holes in the heap.

namespace offramp {

/// Zeros, aligned to 64 bytes at least. A page takes no room until it is written.
std::shared_ptr<void> allocate_zeros(std::size_t bytes);

bool are_zeros(std::string_view bytes);

/// As `memcpy`, but it writes nothing if there are only zeros to copy. `to` must hold zeros.
void copy_over_zeros(void* to, const void* from, std::size_t bytes);

/// Gives the system what the heap holds and nothing uses.
void trim_heap();

/// Asks for huge pages, if it is large. With small ones, faults take longer than filling it does.
void prefer_huge_pages(void* start, std::size_t bytes);

}  // namespace offramp
