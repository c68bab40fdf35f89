// Heat spreads through a periodic 3-D grid that is cut into one block for each rank. Neighbours
// put their faces into each other's halos. The result must equal a serial run's, bit for bit.
//   urnic run -n 8 -- build/release/examples/stencil [STEPS]
#include <array>
#include <bit>
#include <cstdio>
#include <urnic/zerocopy.hpp>

namespace zc = urnic::zerocopy;

namespace {

using Point = std::array<int, 3>;

constexpr int edge = 16;  // Of one rank's block.
constexpr int faces = 6;  // Face 2a looks down axis a, and face 2a + 1 looks up.

int wrap(int value, int size) { return (value + size) % size; }

template <typename Visit>
void for_each_point(Point size, Visit visit) {
  for (int x = 0; x < size[0]; ++x) {
    for (int y = 0; y < size[1]; ++y) {
      for (int z = 0; z < size[2]; ++z) visit(Point{x, y, z});
    }
  }
}

// Cells, with one layer of halo all round.
class Grid {
 public:
  Grid(Point size, Point origin)
      : size_(size), cells_(size_t(size[0] + 2) * (size[1] + 2) * (size[2] + 2)) {
    for_each_point(size, [&](Point point) {
      const int seed =
          (origin[0] + point[0]) * 73 + (origin[1] + point[1]) * 179 + (origin[2] + point[2]) * 283;
      at(point) = seed * seed % 1009 / 7.0;
    });
  }

  double& at(Point point) {
    return cells_[((point[0] + 1) * (size_[1] + 2) + point[1] + 1) * (size_[2] + 2) + point[2] + 1];
  }

  // Visits the outermost cells of a face, or with a `depth` of 1 the halo beyond them.
  template <typename Visit>
  void for_each_on_face(int face, int depth, Visit visit) {
    const int axis = face / 2;
    Point layer = size_;
    layer[axis] = 1;
    for_each_point(layer, [&](Point point) {
      point[axis] = face % 2 == 0 ? -depth : size_[axis] - 1 + depth;
      visit(at(point));
    });
  }

  void read_face(int face, std::vector<double>& into) {
    into.clear();
    for_each_on_face(face, 0, [&](double cell) { into.push_back(cell); });
  }

  void fill_halo(int face, std::span<const double> from) {
    for_each_on_face(face, 1, [next = from.begin()](double& cell) mutable { cell = *next++; });
  }

  void relax() {
    Grid before = *this;
    for_each_point(size_, [&](Point point) {
      double sum = before.at(point);
      for (int face = 0; face < faces; ++face) {
        Point neighbour = point;
        neighbour[face / 2] += face % 2 == 0 ? -1 : 1;
        sum += before.at(neighbour);
      }
      at(point) = sum / 7;
    });
  }

 private:
  Point size_;
  std::vector<double> cells_;
};

// The ranks, as a box that is as near to a cube as their number allows.
struct Layout {
  explicit Layout(int ranks) {
    for (int factor = 2, axis = 0; ranks > 1; axis = (axis + 1) % 3) {
      while (ranks % factor != 0) ++factor;
      shape[axis] *= factor;
      ranks /= factor;
    }
  }

  Point place_of(zc::Rank rank) const {
    return {rank / (shape[1] * shape[2]), rank / shape[2] % shape[1], rank % shape[2]};
  }

  zc::Rank neighbour_of(zc::Rank rank, int face) const {
    Point place = place_of(rank);
    place[face / 2] = wrap(place[face / 2] + (face % 2 == 0 ? -1 : 1), shape[face / 2]);
    return (place[0] * shape[1] + place[1]) * shape[2] + place[2];
  }

  Point shape{1, 1, 1};
};

Point scaled(Point point) { return {point[0] * edge, point[1] * edge, point[2] * edge}; }

Grid run_serially(const Layout& layout, int steps) {
  Grid grid(scaled(layout.shape), {});
  std::vector<double> cells;
  for (int step = 0; step < steps; ++step) {
    for (int face = 0; face < faces; ++face) {
      grid.read_face(face ^ 1, cells);
      grid.fill_halo(face, cells);
    }
    grid.relax();
  }
  return grid;
}

template <typename Outcome>
void require(const Outcome& outcome) {
  if (!outcome) throw zc::Error(outcome.status, std::string(describe(outcome.status)));
}

// Lends the halo to the neighbour, fills the neighbour's in turn, and waits for both.
zc::Task exchange_face(zc::Node& node, zc::Rank neighbour, int face, Grid& grid, zc::Slice halo) {
  const zc::Loan loan = node.lend_destination(halo, neighbour);
  require(co_await node.send(neighbour, face ^ 1, zc::bytes_of(loan.remote)));

  zc::RemoteSlice their_halo;
  const zc::Match from_neighbour{.from = neighbour, .tag = zc::Tag(face)};
  require(co_await node.receive(from_neighbour, zc::bytes_of(their_halo)));
  std::vector<double> cells;
  grid.read_face(face, cells);
  require(co_await node.put(their_halo, cells));

  require(co_await loan.used);
  grid.fill_halo(face, halo.as<double>());
}

zc::Task run_in_parallel(zc::Node& node, const Layout& layout, Grid& grid, int steps) {
  constexpr size_t face_bytes = sizeof(double) * edge * edge;
  const zc::Region halos = node.allocate(faces * face_bytes);
  for (int step = 0; step < steps; ++step) {
    std::vector<zc::Task> exchanges;
    exchanges.reserve(faces);
    for (int face = 0; face < faces; ++face) {
      exchanges.push_back(exchange_face(node, layout.neighbour_of(node.rank(), face), face, grid,
                                        halos.slice(face * face_bytes, face_bytes)));
    }
    for (const zc::Task& exchange : exchanges) co_await exchange;
    grid.relax();
  }
}

}  // namespace

int main(int count, char** arguments) try {
  const int steps = count > 1 ? std::atoi(arguments[1]) : 20;
  zc::Node node = zc::Node::join();
  const Layout layout(node.size());
  const Point origin = scaled(layout.place_of(node.rank()));
  Grid block({edge, edge, edge}, origin);
  node.run(run_in_parallel(node, layout, block, steps));
  node.barrier().value();

  Grid whole = run_serially(layout, steps);
  int wrong = 0;
  for_each_point({edge, edge, edge}, [&](Point point) {
    const double serial =
        whole.at({origin[0] + point[0], origin[1] + point[1], origin[2] + point[2]});
    wrong += std::bit_cast<uint64_t>(block.at(point)) != std::bit_cast<uint64_t>(serial);
  });
  std::printf("rank %d: %d cells differ from a serial run of %d steps: %s\n", node.rank(), wrong,
              steps, wrong == 0 ? "ok" : "WRONG");
  return wrong == 0 ? 0 : 1;
} catch (const zc::Error& error) {
  std::fprintf(stderr, "stencil: %s\n", error.what());
  return 1;
}
