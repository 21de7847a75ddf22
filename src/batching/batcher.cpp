#include "batching/batcher.h"

#include <algorithm>
#include <ranges>

namespace offramp::batching {
namespace {

Tensor rows_of(const Tensor& whole, std::int64_t first, std::int64_t count) {
  Dims shape = whole.shape();
  const std::size_t row_bytes = whole.byte_count() / std::exchange(shape[0], count);
  return {whole.dtype(), std::move(shape), whole.data() + first * row_bytes, whole.device()};
}

bool have_like_rows(const NamedTensors& some, const NamedTensors& others) {
  return std::ranges::equal(some, others, [](const auto& one, const auto& other) {
    return std::ranges::equal(std::span(one.second.shape()).subspan(1),
                              std::span(other.second.shape()).subspan(1));
  });
}

}  // namespace

Batcher::Batcher(Executor& executor, const Signature& signature, const Rows& rows,
                 WorkQueue& copies)
    : executor_(executor), signature_(signature), rows_(rows), copies_(copies) {}

void Batcher::run(std::span<const Request> requests, const Reply& reply) {
  for (const std::vector<Member>& members : group(requests)) answer(members, reply);
}

// What is wrong with a request is left for the program to say.
Batcher::Member Batcher::member_for(const Request& request) const {
  const NamedTensors& inputs = request.inputs;
  const auto as_it_is = [&] { return Member{request.number, inputs}; };
  if (rows_.why_no_merging() || inputs.size() != inputs_.size()) return as_it_is();
  Member member = {request.number, {}};
  for (const Port& port : inputs_) {
    const auto found = std::ranges::find(inputs, port.name, &NamedTensors::value_type::first);
    if (found == inputs.end()) return as_it_is();
    const Tensor& given = found->second;
    if (given.dtype() != port.dtype || given.shape().size() != port.shape.size() ||
        given.element_count() == 0 || (member.rows > 0 && given.shape()[0] != member.rows)) {
      return as_it_is();
    }
    member.rows = given.shape()[0];
    member.inputs.push_back(*found);
  }
  return member.rows <= rows_.most(inputs) ? member : as_it_is();
}

std::vector<std::vector<Batcher::Member>> Batcher::group(std::span<const Request> requests) const {
  std::vector<std::vector<Member>> groups;
  std::vector<std::int64_t> room;
  for (const Request& request : requests) {
    Member member = member_for(request);
    const auto takes_it = [&](std::size_t index) {
      return member.rows > 0 && member.rows <= room[index] &&
             have_like_rows(member.inputs, groups[index][0].inputs);
    };
    std::size_t index = 0;
    while (index < groups.size() && !takes_it(index)) ++index;
    if (index == groups.size()) {
      groups.emplace_back();
      room.push_back(member.rows > 0 ? rows_.most(member.inputs) : 0);
    }
    room[index] -= member.rows;
    groups[index].push_back(std::move(member));
  }
  return groups;
}

void Batcher::answer(std::span<const Member> members, const Reply& reply) {
  NamedTensors outputs;
  try {
    outputs = call(join(members));
  } catch (const std::exception&) {
    if (members.size() == 1) return reply({members[0].request, {}, std::current_exception()});
    answer(members.first(members.size() / 2), reply);
    return answer(members.subspan(members.size() / 2), reply);
  }
  std::int64_t first = 0;
  for (const Member& member : members) {
    Answer own = {.request = member.request, .outputs = outputs, .merged = members.size()};
    if (member.rows > 0) {
      for (auto& [name, output] : own.outputs) output = rows_of(output, first, member.rows);
    }
    first += member.rows;
    reply(own);
  }
}

std::vector<Tensor> Batcher::join(std::span<const Member> members) {
  const NamedTensors& like = members[0].inputs;
  std::int64_t rows = 0;
  for (const Member& member : members) rows += member.rows;
  const std::int64_t padded = rows > 0 ? rows_.padded(rows, like) : 0;
  if (padded == members[0].rows) return executor_.in_order(like);

  std::vector<Tensor> joined;
  for (std::size_t input = 0; input < like.size(); ++input) {
    const auto part_of = [&](const Member& member) -> auto& { return member.inputs[input].second; };
    const bool is_on_gpu = std::ranges::any_of(
        members, [&](const Member& member) { return part_of(member).device() == Device::Gpu; });
    Dims shape = like[input].second.shape();
    shape[0] = padded;
    const Tensor& whole = joined.emplace_back(slots_on(is_on_gpu ? Device::Gpu : Device::Host)
                                                  .tensor(input, inputs_[input].dtype, shape));
    std::int64_t filled = 0;
    const auto append = [&](const Tensor& part) {
      copies_.copy(part, rows_of(whole, filled, part.shape()[0]));
      filled += part.shape()[0];
    };
    for (const Member& member : members) append(part_of(member));
    // Copies of real rows are valid where zeros may not be.
    while (filled < padded) append(rows_of(whole, 0, std::min(filled, padded - filled)));
  }
  copies_.finish_call();
  return joined;
}

NamedTensors Batcher::call(std::span<const Tensor> inputs) {
  const bool is_on_gpu = std::ranges::find(inputs, Device::Gpu, &Tensor::device) != inputs.end();
  Slots& slots = slots_on(is_on_gpu ? Device::Gpu : Device::Host);
  std::vector<Tensor> results(outputs_.size());
  executor_.run_to(inputs, [&](std::size_t output, const Dims& shape) {
    return results[output] = slots.tensor(inputs_.size() + output, outputs_[output].dtype, shape);
  });
  return signature_.name_outputs(std::move(results));
}

Slots& Batcher::slots_on(Device device) {
  if (device == Device::Host) return on_host_;
  return on_gpu_ ? *on_gpu_ : on_gpu_.emplace(&copies_.gpu());
}

}  // namespace offramp::batching
