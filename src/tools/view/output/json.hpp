// Streams JSON, for outputs that are too long to build as a tree. The result is safe in a <script>.
#pragma once

#include <concepts>

#include "tools/view/output/output_file.hpp"

namespace urnic::view {

class Json {
 public:
  // Closes an object or an array.
  class [[nodiscard]] Scope {
   public:
    Scope(Json& json, char closer) : json_(json), closer_(closer) {}
    Scope(const Scope&) = delete;
    ~Scope() { json_.close(closer_); }

   private:
    Json& json_;
    char closer_;
  };

  explicit Json(OutputFile& output) : output_(output) {}

  // Only an object's members have keys. Keys are not escaped, so they must not come from input.
  Scope object(std::string_view key = {}) { return open(key, '{', '}'); }
  Scope array(std::string_view key = {}) { return open(key, '[', ']'); }

  Json& add(std::string_view key, std::string_view text);
  template <std::integral Integer>
  Json& add(std::string_view key, Integer number) {
    if constexpr (std::same_as<Integer, bool>) return add_literal(key, number ? "true" : "false");
    return add_literal(key, std::to_string(number));
  }
  Json& add_literal(std::string_view key, std::string_view literal);
  // Leaves out what is false, zero or empty.
  template <typename Value>
  Json& add_if_set(std::string_view key, const Value& value) {
    return value == Value{} ? *this : add(key, value);
  }

  void finish();

 private:
  Scope open(std::string_view key, char opener, char closer);
  void close(char closer);

  OutputFile& output_;
  std::string closers_;  // Written later, because a write can throw and ~Scope() must not.
  bool is_first_ = true;
};

}  // namespace urnic::view
