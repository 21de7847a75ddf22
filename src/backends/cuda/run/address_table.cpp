#include "backends/cuda/run/address_table.h"

#include "tensor/dtype.h"

namespace offramp::cuda {

AddressTable::AddressTable(const Schedule& schedule)
    : inputs_(schedule.inputs), slots_(schedule.slots), steps_(inputs_ + schedule.outputs.size()) {
  std::vector<std::vector<bool>> used;
  for (const Task& task : schedule.tasks) used.push_back(task.used_operands());
  std::map<std::pair<std::size_t, Operand>, std::set<std::size_t>> slots;  // By task and operand.
  for (std::size_t index = 0; index < schedule.steps.size(); ++index) {
    const Step& step = schedule.steps[index];
    for (Operand operand = 0; operand < step.operands.size(); ++operand) {
      const Place& place = step.operands[operand];
      if (!used[step.task][operand] || place.memory == Memory::Constant) continue;
      if (place.memory == Memory::Scratch) {
        slots[{step.task, operand}].insert(place.index);
      } else {
        steps_[position(place)].push_back(index);
      }
    }
  }
  for (auto& [where, taken] : slots) {
    const Type& type = schedule.tasks[where.first].operands[where.second];
    const Tenants kind = {type.dtype, product(type.shape)};
    const std::string key = fmt::format("{} {}", kind.dtype, kind.elements);
    tenants_.try_emplace(key, kind).first->second.slots.merge(taken);
  }
}

std::size_t AddressTable::position(const Place& place) const {
  if (place.memory == Memory::Input) return place.index;
  return place.index + (place.memory == Memory::Output ? inputs_ : steps_.size());
}

std::vector<std::size_t> AddressTable::slot_bytes(const Bindings& sizes) const {
  std::vector<std::size_t> bytes(slots_);
  for (const auto& [key, tenants] : tenants_) {
    const std::size_t needed =
        byte_count(tenants.dtype, std::array{tenants.elements.evaluate(sizes)});
    for (const std::size_t slot : tenants.slots) bytes[slot] = std::max(bytes[slot], needed);
  }
  return bytes;
}

}  // namespace offramp::cuda
