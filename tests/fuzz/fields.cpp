// Changes to protobuf messages of any type, by reflection.

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <cstring>
#include <map>
#include <vector>

#include "fuzz/mutator.h"

namespace tfkiln::fuzz {
namespace {

using google::protobuf::Message;
using Field = google::protobuf::FieldDescriptor;

/// One value in a message.
struct Site {
  Message* message;
  const Field* field;
  /// Negative unless the field is repeated.
  int index;

  const google::protobuf::Reflection& access() const { return *message->GetReflection(); }
  Message& inner() const {
    return index < 0 ? *access().MutableMessage(message, field)
                     : *access().MutableRepeatedMessage(message, field, index);
  }
  std::string text() const {
    return index < 0 ? access().GetString(*message, field)
                     : access().GetRepeatedString(*message, field, index);
  }
};

/// By field, so that a rare field is changed as often as a common one.
using Sites = std::map<std::string_view, std::vector<Site>>;

void collect(Message& message, Sites& sites) {
  constexpr int most_numbers = 16;
  const auto& access = *message.GetReflection();
  for (int position = 0; position < message.GetDescriptor()->field_count(); ++position) {
    const Field* field = message.GetDescriptor()->field(position);
    const bool is_message = field->cpp_type() == Field::CPPTYPE_MESSAGE;
    const bool is_number = !is_message && field->cpp_type() != Field::CPPTYPE_STRING;
    // A number that is zero counts as absent.
    const bool is_there = field->is_repeated() || access.HasField(message, field) ||
                          (is_number && field->containing_oneof() == nullptr);
    const int count = field->is_repeated() ? access.FieldSize(message, field) : is_there ? 1 : 0;
    for (int i = 0; i < (is_number ? std::min(count, most_numbers) : count); ++i) {
      const Site site{&message, field, field->is_repeated() ? i : -1};
      sites[field->full_name()].push_back(site);
      if (is_message) collect(site.inner(), sites);
    }
  }
}

void remove(const Site& site) {
  if (site.index < 0) return site.access().ClearField(site.message, site.field);
  for (int i = site.index; i + 1 < site.access().FieldSize(*site.message, site.field); ++i) {
    site.access().SwapElements(site.message, site.field, i, i + 1);
  }
  site.access().RemoveLast(site.message, site.field);
}

void change_number(const Site& site, Mutator& mutator) {
  const auto& access = site.access();
#define CHANGE(Name, Type, how)                                                                              \
  return site.index < 0                                                                                      \
             ? access.Set##Name(site.message, site.field,                                                    \
                                static_cast<Type>(mutator.how(access.Get##Name(*site.message, site.field)))) \
             : access.SetRepeated##Name(site.message, site.field, site.index,                                \
                                        static_cast<Type>(mutator.how(1)))
  // clang-format off
  switch (site.field->cpp_type()) {
    case Field::CPPTYPE_INT32: CHANGE(Int32, std::int32_t, integer);
    case Field::CPPTYPE_INT64: CHANGE(Int64, std::int64_t, integer);
    case Field::CPPTYPE_UINT32: CHANGE(UInt32, std::uint32_t, integer);
    case Field::CPPTYPE_UINT64: CHANGE(UInt64, std::uint64_t, integer);
    case Field::CPPTYPE_BOOL: CHANGE(Bool, bool, integer);
    case Field::CPPTYPE_ENUM: CHANGE(EnumValue, int, integer);
    case Field::CPPTYPE_FLOAT: CHANGE(Float, float, real);
    default: CHANGE(Double, double, real);
  }
    // clang-format on
#undef CHANGE
}

/// Takes the value of `other`, which makes a node of another op or an edge to another node, or else changes
/// it as packed integers or as bytes.
void change_text(const Site& site, const Site& other, Mutator& mutator) {
  std::string bytes = site.text();
  const std::size_t width = mutator.one_in(2) ? 4 : 8;
  if (site.field->name() == "tensor_content" && bytes.size() >= width) {
    const std::int64_t number = mutator.integer(1);
    std::memcpy(&bytes[mutator.below(bytes.size() / width) * width], &number, width);
  } else if (bytes = other.text(); bytes == site.text() || mutator.one_in(4)) {
    mutator.change_bytes(bytes);
  }
  site.index < 0 ? site.access().SetString(site.message, site.field, bytes)
                 : site.access().SetRepeatedString(site.message, site.field, site.index, bytes);
}

/// Takes the value of `other`, or adds it to the list.
void change_message(const Site& site, const Site& other, Mutator& mutator) {
  const std::string bytes = other.inner().SerializeAsString();
  Message& target = site.index >= 0 && mutator.one_in(2) ? *site.access().AddMessage(site.message, site.field)
                                                         : site.inner();
  if (!target.ParseFromString(bytes)) target.Clear();
}

}  // namespace

void Mutator::change_fields(Message& message) {
  do {
    Sites sites;
    collect(message, sites);
    if (sites.empty()) return;
    const std::vector<Site>& peers = one_of(sites).second;
    const Site& site = one_of(peers);
    const Site& other = one_of(peers);
    if (one_in(6)) {
      remove(site);
    } else if (site.field->cpp_type() == Field::CPPTYPE_MESSAGE) {
      change_message(site, other, *this);
    } else if (site.field->cpp_type() == Field::CPPTYPE_STRING) {
      change_text(site, other, *this);
    } else {
      change_number(site, *this);
    }
  } while (one_in(3));
}

}  // namespace tfkiln::fuzz
