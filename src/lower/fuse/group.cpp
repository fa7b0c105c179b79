#include "lower/fuse/group.h"

#include <algorithm>

namespace tenfuse {

const Member* member_of(const Group& group, const Buffer& buffer) {
  const auto found = std::ranges::find(group.members, buffer, [](const Member& m) { return m.nest->buffer; });
  return found == group.members.end() ? nullptr : &*found;
}

void for_each_read(const Group& reader, const Group& writer,
                   const std::function<void(const Member&, const Sizes&)>& visit) {
  for (const Member& member : reader.members) {
    const Substitution into_group = zip(member.nest->definition.axes, member.indices);
    for_each_load(*member.nest, [&](const Expr& load) {
      const Member* source = member_of(writer, load->buffer);
      if (source == nullptr) return;
      Sizes indices = load->indices;
      for (Size& index : indices) index = substitute(index, into_group);
      visit(*source, indices);
    });
  }
}

Dataflow::Dataflow(const std::vector<Group>& groups) {
  for (int k = 0; k < std::ssize(groups); ++k) {
    for (const Member& member : groups[k].members) {
      writers[member.nest->buffer] = k;
      for (const Buffer& read : reads_of(member.nest->definition)) readers[read].insert(k);
    }
  }
}

}  // namespace tenfuse
