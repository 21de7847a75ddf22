#include "backends/tensorrt/builder_process.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

#include "backends/backend.h"
#include "backends/tensorrt/messages.h"
#include "backends/tensorrt/plugins.h"
#include "backends/tensorrt/strict_fp32.h"
#include "device/machine.h"
#include "support/log.h"
#include "support/process.h"
#include "tensor/elements.h"

namespace offramp::tensorrt {
namespace {

using Clock = Channel::Clock;
using Command = std::vector<std::string>;

// The parent sends its log level, and once the child is Ready, the request, each of its weights
// and the timing cache. The child sends any number of Log replies, and then Failure, Unable or
// Full, or else Success with whether it lacked memory, the plan and the timing cache.
enum Reply : char {
  Ready = 'R',
  Log = 'L',
  Failure = 'F',
  Unable = 'U',
  Full = 'M',
  Success = 'S'
};

// A builder holds GPU memory, so it stays only for builds that follow each other closely.
constexpr std::chrono::seconds kIdleLimit(5);
constexpr std::chrono::seconds kStartLimit(120);

struct IdleBuilders {
  std::mutex mutex;
  std::multimap<Command, std::unique_ptr<ChildProcess>> processes;
};

IdleBuilders& idle_builders() {
  static IdleBuilders& builders = *new IdleBuilders;
  return builders;
}

bool wakes(ChildProcess& child) {
  try {
    child.channel().set_deadline(Clock::now() + kStartLimit);
    child.channel().send(std::string(1, static_cast<char>(log_level())));
    return child.channel().receive() == std::string(1, Ready);
  } catch (const Channel::Closed&) {
    return false;
  }
}

std::unique_ptr<ChildProcess> take_idle_builder(const Command& command) {
  const std::scoped_lock lock(idle_builders().mutex);
  auto entry = idle_builders().processes.extract(command);
  return entry ? std::move(entry.mapped()) : nullptr;
}

std::unique_ptr<ChildProcess> ready_builder(const Driver::Info& driver) {
  try {
    while (auto child = take_idle_builder(driver.builder_command)) {
      if (child->is_running() && wakes(*child)) return child;
    }
    auto child =
        std::make_unique<ChildProcess>(driver.builder_command, StrictFp32::variables(driver));
    if (!wakes(*child)) fail("it {}", child->wait());
    return child;
  } catch (const Error& error) {
    fail<Unavailable>("TensorRT's builder process did not start: {}", error.what());
  }
}

/// Passes log messages on, and returns the first other reply.
std::string await_verdict(Channel& channel) {
  while (true) {
    std::string reply = channel.receive();
    if (reply.at(0) != Log) return reply;
    write_log(static_cast<LogLevel>(reply.at(1)), std::string_view(reply).substr(2));
  }
}

void expect_our_types(const Network& network, const BuildResult& result) {
  const auto agree = [](std::int64_t ours, std::int64_t theirs) {
    return ours == theirs || ours < 0 || theirs < 0;
  };
  for (std::size_t index = 0; index < network.outputs.size(); ++index) {
    const Binding& ours = network.outputs[index];
    const auto& [dtype, shape] = result.outputs.at(index);
    require(dtype == ours.dtype && std::ranges::equal(ours.shape, shape, agree),
            "it makes the output {} a {}{}, which should be {}{}", in_quotes(ours.name), dtype,
            shape, ours.dtype, ours.shape);
  }
}

void serve_one(Driver& driver, Channel& channel) {
  BuildRequest request = parse_build_request(channel.receive());
  for (const Tensor& weights : request.network.weights) {
    std::ranges::copy(channel.receive(), weights.data<char>());
  }
  request.timing_cache = Bytes(channel.receive());
  static std::mutex sending;
  const auto send = [&](const std::string& reply) {
    const std::scoped_lock lock(sending);
    channel.send(reply);
  };
  set_log_sink([&](LogLevel level, std::string_view message) {
    send(std::string{Log, static_cast<char>(level)}.append(message));
  });
  BuildResult result;
  std::string verdict;
  try {
    result = build_here(driver, request);
    verdict = {Success, static_cast<char>(result.lacked_memory)};
  } catch (const OutOfMemory& error) {
    verdict = std::string{Full} + error.what();
  } catch (const Unavailable& error) {
    verdict = std::string{Unable} + error.what();
  } catch (const Error& error) {
    verdict = std::string{Failure} + error.what();
  }
  set_log_sink(nullptr);
  send(verdict);
  if (verdict[0] != Success) return;
  channel.send(result.plan.view());
  channel.send(result.timing_cache.view());
}

}  // namespace

BuildResult build_here(Driver& driver, const BuildRequest& request) {
  // TensorRT for RTX builds with no GPU, and the others time kernels on the current one.
  Gpu* gpu = driver.info().is_rtx ? nullptr : find_gpu(request.device);
  take_errors();
  try {
    const auto current = gpu != nullptr ? gpu->make_current() : nullptr;
    load_plugins(driver, request.plugins);
    const StrictFp32 strict(driver.info());
    BuildResult result = driver.build(request);
    result.lacked_memory = take_shortage();
    expect_held(request.settings, result.settings);
    expect_our_types(request.network, result);
    return result;
  } catch (const Unavailable&) {
    throw;
  } catch (const Error& error) {
    const bool needs_gpu = !driver.info().is_rtx || !request.network.refittable.empty();
    if (needs_gpu) throw_if_out_of_memory(error, gpu);
    throw BuildError(error.what());
  }
}

BuildResult build_plan(const Driver::Info& driver, const BuildRequest& request,
                       std::chrono::seconds limit) {
  std::unique_ptr<ChildProcess> child = ready_builder(driver);
  Channel& channel = child->channel();
  std::string verdict;
  BuildResult result;
  try {
    channel.set_deadline(Clock::now() + limit);
    channel.send(to_json(request));
    for (const Tensor& weights : request.network.weights) channel.send(bytes_of(weights));
    channel.send(request.timing_cache.view());
    verdict = await_verdict(channel);
    if (verdict[0] == Success) {
      result.lacked_memory = verdict.at(1) != 0;
      result.plan = Bytes(channel.receive());
      result.timing_cache = Bytes(channel.receive());
    }
  } catch (const Channel::TimedOut&) {
    fail<BuildError>("the builder did not finish in {} s", limit.count());
  } catch (const Channel::Closed&) {
    fail<BuildError>("the builder {}", child->wait());
  }
  if (verdict[0] == Unable) throw Unavailable(verdict.substr(1));
  if (verdict[0] == Full) throw OutOfMemory(verdict.substr(1));
  // A builder that has failed may be in no state to build again.
  if (verdict[0] != Success) throw BuildError(verdict.substr(1));
  const std::scoped_lock lock(idle_builders().mutex);
  idle_builders().processes.emplace(driver.builder_command, std::move(child));
  return result;
}

void serve_builds(Driver& driver) {
  // Ctrl-C is the parent's business, and a build that has lost its parent is of no use.
  std::signal(SIGINT, SIG_IGN);
  Channel channel = Channel::to_parent();
  std::thread([&] {
    channel.wait_until_closed();
    std::_Exit(0);
  }).detach();
  try {
    while (true) {
      channel.set_deadline(Clock::now() + kIdleLimit);
      set_log_level(static_cast<LogLevel>(channel.receive().at(0)));
      channel.set_deadline(Clock::time_point::max());
      channel.send(std::string(1, Ready));
      serve_one(driver, channel);
    }
  } catch (const Error&) {
    std::_Exit(0);
  }
}

}  // namespace offramp::tensorrt
