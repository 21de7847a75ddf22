#include "provider/streams.h"

namespace offramp::provider {
namespace {

/// The provider's own work is done before anyone is told of it. So there is seldom anything to wait
/// for, and the host does the waiting, even for another stream.
class Notification : public OrtSyncNotificationImpl {
 public:
  Notification(Gpu& gpu, std::shared_ptr<void> stream)
      : OrtSyncNotificationImpl{.ort_version_supported = kApiVersion},
        gpu_(gpu),
        stream_(std::move(stream)) {
    Release = release<Notification>;
    Activate = [](OrtSyncNotificationImpl*) noexcept -> OrtStatus* { return nullptr; };
    WaitOnDevice = Guarded<&Notification::wait_for>::call;
    WaitOnHost = Guarded<&Notification::wait>::call;
  }

 private:
  void wait() { gpu_.synchronize(stream_.get()); }
  void wait_for(OrtSyncStream* /*consumer*/) { wait(); }

  Gpu& gpu_;
  std::shared_ptr<void> stream_;
};

class SyncStream : public OrtSyncStreamImpl {
 public:
  SyncStream(Gpu& gpu, std::shared_ptr<void> stream)
      : OrtSyncStreamImpl{.ort_version_supported = kApiVersion},
        gpu_(gpu),
        stream_(std::move(stream)) {
    Release = release<SyncStream>;
    GetHandle = [](OrtSyncStreamImpl* self) noexcept {
      return static_cast<SyncStream*>(self)->stream_.get();
    };
    CreateNotification = Guarded<&SyncStream::create_notification>::call;
    Flush = Guarded<&SyncStream::flush>::call;
    OnSessionRunEnd = [](OrtSyncStreamImpl*) noexcept -> OrtStatus* { return nullptr; };
  }

 private:
  void create_notification(OrtSyncNotificationImpl** made) {
    *made = new Notification(gpu_, stream_);
  }

  void flush() { gpu_.synchronize(stream_.get()); }

  Gpu& gpu_;
  std::shared_ptr<void> stream_;
};

}  // namespace

OrtSyncStreamImpl* new_stream(Gpu& gpu, std::optional<Stream> given) {
  return new SyncStream(gpu,
                        given ? std::shared_ptr<void>(*given, [](Stream) {}) : gpu.create_stream());
}

}  // namespace offramp::provider
