// The memory of a Python object, held so that the object can neither free nor move it.
#pragma once

#include <pybind11/pybind11.h>

#include <urnic/zerocopy.hpp>

namespace urnic::python {

namespace py = pybind11;
namespace zc = urnic::zerocopy;

enum class Use : uint8_t { read, write };

// It is made and destroyed with the GIL held.
class View {
 public:
  // Takes the buffer protocol, or else DLPack, which tensors have. Throws unless the memory is
  // contiguous, in the host, and of plain values.
  View(py::handle object, Use use);

  std::span<std::byte> bytes() const { return bytes_; }
  bool is_writable() const { return is_writable_; }
  // Throws unless the items are integers or floating-point numbers.
  zc::NumberType number_type() const;

 private:
  struct Release {
    void operator()(Py_buffer* buffer) const;
  };

  void take_buffer(py::handle object);
  void take_tensor(py::handle object);

  std::unique_ptr<Py_buffer, Release> buffer_;
  py::object tensor_;
  std::span<std::byte> bytes_;
  std::optional<zc::NumberType> tensor_type_;
  bool is_writable_ = true;
};

}  // namespace urnic::python
