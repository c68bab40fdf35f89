#include "view.hpp"

namespace urnic::python {
namespace {

using Kind = zc::NumberType::Kind;

// The start of what a "dltensor" capsule points to, in the ABI of DLPack.
struct Tensor {
  static constexpr int32_t cpu = 1;
  static constexpr int32_t pinned_for_cuda = 3;

  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t dimensions;
  uint8_t type_code;  // The first three are those of NumberType::Kind.
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  // In items. Null means contiguous.
  uint64_t byte_offset;
};

[[noreturn]] void throw_not_contiguous() {
  throw py::value_error("the buffer is not contiguous; copy it, or pass its rows as a batch");
}

// Field names stand between colons in a format, and may have any letter.
bool holds_objects(std::string_view format) {
  bool is_name = false;
  for (const char letter : format) {
    is_name ^= letter == ':';
    if (letter == 'O' && !is_name) return true;
  }
  return false;
}

}  // namespace

void View::Release::operator()(Py_buffer* buffer) const {
  PyBuffer_Release(buffer);
  delete buffer;
}

View::View(py::handle object, Use use) {
  if (PyObject_CheckBuffer(object.ptr()) != 0) {
    take_buffer(object);
  } else if (py::hasattr(object, "__dlpack__")) {
    take_tensor(object);
  } else {
    throw py::type_error(std::string("a ") + Py_TYPE(object.ptr())->tp_name +
                         " is no buffer; pass bytes, a bytearray, an array or a CPU tensor");
  }
  if (use == Use::write && !is_writable_) throw py::value_error("the destination is read-only");
}

void View::take_buffer(py::handle object) {
  auto buffer = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(object.ptr(), buffer.get(), PyBUF_RECORDS_RO) != 0) {
    throw py::error_already_set();
  }
  buffer_.reset(buffer.release());
  if (PyBuffer_IsContiguous(buffer_.get(), 'A') == 0) throw_not_contiguous();
  if (buffer_->format != nullptr && holds_objects(buffer_->format)) {
    throw py::type_error("the buffer holds Python objects, not plain values");
  }
  bytes_ = {static_cast<std::byte*>(buffer_->buf), static_cast<size_t>(buffer_->len)};
  is_writable_ = buffer_->readonly == 0;
}

// The capsule is not consumed, so it releases the tensor when it is itself destroyed.
void View::take_tensor(py::handle object) {
  tensor_ = object.attr("__dlpack__")();
  const auto* tensor = static_cast<Tensor*>(PyCapsule_GetPointer(tensor_.ptr(), "dltensor"));
  if (tensor == nullptr) throw py::error_already_set();
  if (tensor->device_type != Tensor::cpu && tensor->device_type != Tensor::pinned_for_cuda) {
    throw py::value_error("the tensor is not in the host's memory; copy it there with cpu()");
  }
  int64_t items = 1;
  bool is_contiguous = true;
  for (int axis = tensor->dimensions - 1; axis >= 0; items *= tensor->shape[axis--]) {
    is_contiguous &=
        tensor->strides == nullptr || tensor->shape[axis] == 1 || tensor->strides[axis] == items;
  }
  if (!is_contiguous && items != 0) throw_not_contiguous();
  bytes_ = {static_cast<std::byte*>(tensor->data) + tensor->byte_offset,
            static_cast<size_t>(items * tensor->bits * tensor->lanes / 8)};
  if (tensor->type_code <= uint8_t(Kind::floating_point) && tensor->lanes == 1) {
    tensor_type_ = {Kind{tensor->type_code}, static_cast<uint8_t>(tensor->bits / 8)};
  }
}

zc::NumberType View::number_type() const {
  if (tensor_type_) return *tensor_type_;
  std::string_view format = !buffer_ ? "" : buffer_->format != nullptr ? buffer_->format : "B";
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  for (const auto& [letters, kind] : {std::pair{"bhilqn", Kind::signed_integer},
                                      {"BHILQN", Kind::unsigned_integer},
                                      {"fd", Kind::floating_point}}) {
    if (format.size() == 1 && format.find_first_of(letters) == 0) {
      return {kind, static_cast<uint8_t>(buffer_->itemsize)};
    }
  }
  throw py::type_error(
      "an all-reduce takes integers, float32 or float64, in this machine's byte order");
}

}  // namespace urnic::python
