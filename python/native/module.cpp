// The module urnic_zerocopy._native. The package's Python classes give it its public form.
#include <pybind11/stl.h>

#include "shared_node.hpp"

namespace urnic::python {
namespace {

using Held = SharedNode::Held;
using Notice = std::optional<zc::Tag>;

zc::Clock::duration duration_of(double seconds) {
  constexpr double century = 3e9;
  if (!(seconds >= 0)) throw py::value_error("a time must be 0 or more seconds");
  return std::chrono::ceil<zc::Clock::duration>(
      std::chrono::duration<double>(std::min(seconds, century)));
}

zc::Options options_of(const py::handle given) {
  zc::Options options;
  const auto copy = [&]<typename Value>(const char* name, Value& field) {
    const py::object value = given.attr(name);
    if (value.is_none()) return;
    if constexpr (requires { field.count(); }) {
      field = std::chrono::ceil<Value>(duration_of(value.cast<double>()));
    } else if constexpr (std::is_enum_v<Value>) {
      field = Value{value.cast<uint8_t>()};
    } else {
      field = value.cast<Value>();
    }
  };
  copy("address", options.address);
  copy("mode", options.mode);
  copy("eager_bytes", options.eager_bytes);
  copy("window_bytes", options.window_bytes);
  copy("queue_limit", options.queue_limit);
  copy("spin_time", options.spin_time);
  copy("peer_timeout", options.peer_timeout);
  copy("join_timeout", options.join_timeout);
  copy("adapters", options.adapters);
  copy("max_clients", options.max_clients);
  return options;
}

std::unique_ptr<SharedNode> open_node(py::handle given,
                                      const std::function<zc::Node(const zc::Options&)>& make) {
  const zc::Options options = options_of(given);
  const py::gil_scoped_release released;
  return std::make_unique<SharedNode>(make(options));
}

zc::RemoteSlice remote_from(const py::bytes& bytes) {
  const std::string_view text = bytes;
  std::array<char, sizeof(zc::RemoteSlice)> raw{};
  if (text.size() != raw.size()) {
    throw py::value_error("a remote slice has 32 bytes, not " + std::to_string(text.size()));
  }
  text.copy(raw.data(), raw.size());
  return std::bit_cast<zc::RemoteSlice>(raw);
}

py::bytes bytes_from(const zc::RemoteSlice& remote) {
  return {reinterpret_cast<const char*>(&remote), sizeof remote};
}

template <typename Piece, typename Convert>
std::vector<Piece> pieces_of(const py::iterable& pairs, const Convert& convert) {
  std::vector<Piece> pieces;
  // One caster serves all pieces, since making one looks its type up.
  py::detail::make_caster<zc::RemoteSlice> remote;
  for (const py::handle item : pairs) {
    if (!PyTuple_Check(item.ptr()) || PyTuple_GET_SIZE(item.ptr()) != 2 ||
        !remote.load(PyTuple_GET_ITEM(item.ptr(), 0), false)) {
      throw py::type_error("piece " + std::to_string(pieces.size()) +
                           " of the batch is not a tuple of a RemoteSlice and a buffer");
    }
    pieces.push_back(
        {static_cast<zc::RemoteSlice&>(remote), convert(PyTuple_GET_ITEM(item.ptr(), 1))});
  }
  return pieces;
}

void define_remote_slice(py::module_& module) {
  py::class_<zc::RemoteSlice>(module, "RemoteSlice",
                              "Names bytes of another rank. bytes() of it can be sent anywhere.")
      .def(py::init(&remote_from))
      .def("__bytes__", &bytes_from)
      .def("__len__", &zc::RemoteSlice::size)
      .def(
          "__eq__",
          [](const zc::RemoteSlice& one, const zc::RemoteSlice& other) { return one == other; },
          py::is_operator())
      .def_property_readonly("owner", &zc::RemoteSlice::owner)
      .def("slice", &zc::RemoteSlice::slice, py::arg("offset"), py::arg("size"))
      .def(py::pickle(&bytes_from, &remote_from));
}

void define_life(py::class_<SharedNode>& type) {
  type.def_static("join", [](py::handle options) { return open_node(options, &zc::Node::join); })
      .def_static("listen",
                  [](const std::string& address, std::optional<int> size, py::handle options) {
                    return open_node(options, [&](const zc::Options& chosen) {
                      return size ? zc::Node::listen(address, *size, chosen)
                                  : zc::Node::listen(address, chosen);
                    });
                  })
      .def_static("connect",
                  [](const std::string& address, py::handle options) {
                    return open_node(options, [&](const zc::Options& chosen) {
                      return zc::Node::connect(address, chosen);
                    });
                  })
      .def("close", &SharedNode::close)
      .def("rank", [](SharedNode& self) { return self.locked(std::mem_fn(&zc::Node::rank)); })
      .def("size", [](SharedNode& self) { return self.locked(std::mem_fn(&zc::Node::size)); })
      .def("descriptor",
           [](SharedNode& self) { return self.locked(std::mem_fn(&zc::Node::descriptor)); })
      .def("failure",
           [](SharedNode& self, zc::Rank peer) {
             return self.locked([&](zc::Node& node) { return node.failure(peer); });
           })
      .def("disconnect",
           [](SharedNode& self, zc::Rank peer) {
             self.locked([&](zc::Node& node) { node.disconnect(peer); });
           })
      .def("poll", [](SharedNode& self, double seconds) { return self.poll(duration_of(seconds)); })
      .def("cancel",
           [](SharedNode& self, uint64_t number, std::optional<double> seconds) {
             self.cancel(number, seconds ? std::optional(duration_of(*seconds)) : std::nullopt);
           })
      .def("add_region", &SharedNode::add_region)
      .def("remote", &SharedNode::remote)
      .def("remove_region", &SharedNode::remove_region);
}

// Each of the following takes the Python object of its operation first.

void define_messages(py::class_<SharedNode>& type) {
  type.def("send", [](SharedNode& self, py::object pending, zc::Rank to, zc::Tag tag,
                      py::handle buffer) {
    Held held{std::move(pending)};
    const zc::ConstSlice source = self.source(held, buffer);
    return self.start(std::move(held), [&](zc::Node& node) { return node.send(to, tag, source); });
  });
  type.def("receive", [](SharedNode& self, py::object pending, zc::Rank from, zc::Tag tag,
                         zc::Tag mask, py::handle buffer) {
    Held held{std::move(pending)};
    const bool probes = buffer.is_none();
    const zc::Slice destination = probes ? zc::Slice() : self.destination(held, buffer);
    return self.start(std::move(held), [&](zc::Node& node) {
      return probes ? node.probe({from, tag, mask}) : node.receive({from, tag, mask}, destination);
    });
  });
}

void define_one_sided(py::class_<SharedNode>& type) {
  type.def("get",
           [](SharedNode& self, py::object pending, const py::iterable& pairs, Notice notice) {
             Held held{std::move(pending)};
             const auto pieces = pieces_of<zc::Get>(
                 pairs, [&](py::handle buffer) { return self.destination(held, buffer); });
             return self.start(std::move(held),
                               [&](zc::Node& node) { return node.get_batch(pieces, notice); });
           });
  type.def(
      "put", [](SharedNode& self, py::object pending, const py::iterable& pairs, Notice notice) {
        Held held{std::move(pending)};
        const auto pieces =
            pieces_of<zc::Put>(pairs, [&](py::handle buffer) { return self.source(held, buffer); });
        return self.start(std::move(held),
                          [&](zc::Node& node) { return node.put_batch(pieces, notice); });
      });
  type.def("fetch_add",
           [](SharedNode& self, py::object pending, zc::RemoteSlice word, uint64_t addend) {
             return self.start({std::move(pending)},
                               [&](zc::Node& node) { return node.fetch_add(word, addend); });
           });
  type.def("exchange", [](SharedNode& self, py::object pending, zc::RemoteSlice word,
                          std::optional<uint64_t> expected, uint64_t desired) {
    return self.start({std::move(pending)}, [&](zc::Node& node) {
      return expected ? node.compare_exchange(word, *expected, desired)
                      : node.exchange(word, desired);
    });
  });
}

void define_collectives(py::class_<SharedNode>& type) {
  type.def("barrier", [](SharedNode& self, py::object pending) {
    return self.start({std::move(pending)}, std::mem_fn(&zc::Node::barrier));
  });
  type.def("share", [](SharedNode& self, py::object pending, zc::Rank root, py::handle buffer) {
    Held held{std::move(pending)};
    const zc::Slice data = self.destination(held, buffer);
    return self.start(std::move(held), [&](zc::Node& node) { return node.share(root, data); });
  });
  type.def("all_reduce",
           [](SharedNode& self, py::object pending, py::handle buffer, uint8_t reduction) {
             Held held{std::move(pending)};
             const zc::Slice values = self.destination(held, buffer);
             const zc::NumberType numbers = held.views.back().number_type();
             return self.start(std::move(held), [&](zc::Node& node) {
               return node.all_reduce(values, numbers, zc::Reduction{reduction});
             });
           });
  type.def("all_gather", [](SharedNode& self, py::object pending, py::handle from,
                            py::handle into) {
    Held held{std::move(pending)};
    const zc::ConstSlice own = self.source(held, from);
    const zc::Slice all = self.destination(held, into);
    return self.start(std::move(held), [&](zc::Node& node) { return node.all_gather(own, all); });
  });
  type.def(
      "all_to_all", [](SharedNode& self, py::object pending, py::handle from, py::handle into) {
        Held held{std::move(pending)};
        const zc::ConstSlice source = self.source(held, from);
        const zc::Slice destination = self.destination(held, into);
        return self.start(std::move(held),
                          [&](zc::Node& node) { return node.all_to_all(source, destination); });
      });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature.
void translate(std::exception_ptr exception) try {
  if (exception) std::rethrow_exception(exception);
} catch (const zc::Error& error) {
  const py::object type = py::module_::import("urnic_zerocopy").attr("Error");
  PyErr_SetObject(type.ptr(), type(int(error.status()), error.what()).ptr());
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  py::register_local_exception_translator(translate);
  module.def("describe", [](uint8_t status) { return describe(zc::Status{status}); });
  define_remote_slice(module);
  py::class_<SharedNode> type(module, "Node");
  define_life(type);
  define_messages(type);
  define_one_sided(type);
  define_collectives(type);
}

}  // namespace urnic::python
