#pragma once

#include <type_traits>
#include <vector>

#include "ir/graph.h"

namespace offramp {

/// An entry for each node or each value of one graph, found by its number. It stays in the cache
/// where a hash table would not. The graph may still grow, and an entry is `T()` until it is set.
template <class Key, class T>
class Table {
 public:
  Table() = default;

  /// With room for all that the graph has now, so that references to those entries stay valid.
  explicit Table(const Graph& graph)
      : entries_(std::is_same_v<Key, Node> ? graph.nodes().size() : graph.values().size()) {}

  T& operator[](const Key* key) {
    if (key->number >= entries_.size()) entries_.resize(key->number + 1);
    return entries_[key->number].value;
  }

  const T& operator[](const Key* key) const {
    static const T unset = T();
    return key->number < entries_.size() ? entries_[key->number].value : unset;
  }

 private:
  struct Entry {  // So that a bool has an address.
    T value = T();
  };

  std::vector<Entry> entries_;
};

template <class T>
using ValueTable = Table<Value, T>;

template <class T>
using NodeTable = Table<Node, T>;

}  // namespace offramp
