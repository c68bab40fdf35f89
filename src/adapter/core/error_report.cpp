#include "adapter/core/error_report.hpp"

namespace urnic::core {

KeyDiagnosis diagnose_key(const KeyView& keys, KeyKind kind, Key key, uint64_t address,
                          uint64_t length) {
  using State = KeyDiagnosis::State;
  const bool is_local = kind == KeyKind::lkey;
  const auto find = [&](bool local, Key wanted) {
    return local ? keys.find_local(wanted) : keys.find(wanted);
  };
  const auto name_of = [&](const KeyEntry& row) { return is_local ? row.lkey() : row.name; };

  KeyDiagnosis facts{};
  const KeyEntry& own_row = keys.row(row_index(key));
  if (const KeyEntry* row = find(is_local, key)) {
    facts = {State::live, row->grant};
  } else if (const std::optional<Grant> grant = keys.find_imported({}, kind, key)) {
    facts = {State::live, *grant};
  } else if (const KeyEntry* other = find(!is_local, key)) {
    facts = {State::other_kind, other->grant};
  } else if (key != Key{} && name_of(own_row) == key) {
    const bool is_vacant = own_row.kind == KeyEntry::Kind::vacant;
    facts = {is_vacant ? State::deregistered : State::unbound_window, own_row.grant};
  } else if (!is_local && own_row.kind > KeyEntry::Kind::region && same_owner(own_row.name, key)) {
    facts = {.state = State::old_window_key, .grant = own_row.grant, .present = own_row.name};
  } else if (const KeyEntry* swapped = find(is_local, Key{__builtin_bswap32(raw(key))})) {
    facts = {State::byte_swapped, swapped->grant};
  }
  facts.is_shared = keys.imported() != nullptr;
  keys.for_each_region([&](const KeyEntry& row) {
    if (row.grant.host != Segments::null_address && row.grant.covers(address, length)) {
      facts.covering = name_of(row);
    }
  });
  return facts;
}

}  // namespace urnic::core
