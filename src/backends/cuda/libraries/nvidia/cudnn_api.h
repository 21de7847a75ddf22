#pragma once

#include <cudnn.h>

#include <memory>
#include <mutex>
#include <span>
#include <vector>

// cuDNN's back-end interface, in which everything is a descriptor with attributes.

namespace offramp::cuda::cudnn {

/// 91002 for 9.10.2.
std::size_t version();

/// Copies share the descriptor. Every method fails with cuDNN's reason.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t kind);

  cudnnBackendDescriptor_t raw() const { return state_->raw.get(); }

  template <class Value>
  Descriptor& set(Name name, Type type, const Value& value) {
    return set_all(name, type, std::span(&value, 1));
  }

  template <class Values>
  Descriptor& set_all(Name name, Type type, const Values& values) {
    write(name, type, std::ssize(values), static_cast<const void*>(values.data()));
    return *this;
  }

  /// Sets an attribute to other descriptors, which then live as long as this one.
  Descriptor& link(Name name, const std::vector<Descriptor>& parts);

  Descriptor& finalize();

  template <class Value>
  std::vector<Value> get(Name name, Type type, std::int64_t most) const {
    std::vector<Value> values(most);
    values.resize(read(name, type, most, values.data()));
    return values;
  }

  /// The descriptors that an attribute holds, which keep this one alive.
  std::vector<Descriptor> parts(Name name, cudnnBackendDescriptorType_t kind,
                                std::int64_t most) const;

  std::int64_t count(Name name) const {
    return read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  }

 private:
  struct State {
    std::vector<std::shared_ptr<const State>> needs;
    std::shared_ptr<void> raw;
  };

  void write(Name name, Type type, std::int64_t count, const void* values);
  std::int64_t read(Name name, Type type, std::int64_t most, void* values) const;

  std::shared_ptr<State> state_ = std::make_shared<State>();
};

/// It holds a stream, so it serves one call at a time. None is ever destroyed: when a thread ends,
/// its handle goes to the next thread that needs one.
class Handle {
 public:
  static Handle& of_this_thread();

  /// The thread's own if it has one, and `other` if not.
  static Handle& of_this_thread_or(Handle& other);

  /// Finalizes a descriptor that takes a handle in the attribute of that name.
  void finalize(Descriptor& descriptor, Descriptor::Name name);

  void execute(const Descriptor& plan, const Descriptor& addresses, cudaStream_t stream);

 private:
  Handle();

  std::mutex mutex_;
  cudnnHandle_t raw_ = nullptr;
};

}  // namespace offramp::cuda::cudnn
