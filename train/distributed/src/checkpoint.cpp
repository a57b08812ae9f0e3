#include "pullback/distributed/checkpoint.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>

#include "group.h"
#include "pullback/engine/internal/op.h"
#include "pullback/ops/factories.h"

namespace pullback::distributed {
namespace {

using Kind = Collective::Kind;

constexpr const char* kGenerators = "rank_generators";
constexpr int64_t kPieceBytes = 64 << 20;

void broadcast_bytes(const ProcessGroup& group, std::string& bytes) {
  const auto size = group.broadcast(full({}, std::ssize(bytes), kLong)).item<int64_t>();
  bytes.resize(size);
  for (int64_t first = 0; first < size; first += kPieceBytes)
    group.broadcast(from_blob(bytes.data() + first, std::min(kPieceBytes, size - first), kByte));
}

// Runs `action` on rank 0, and throws its failure everywhere.
void on_first_rank(const ProcessGroup& group, FunctionRef<void()> action) {
  std::exception_ptr failure;
  std::string problem;
  try {
    if (group.rank() == 0) action();
  } catch (const std::exception& error) {
    failure = std::current_exception();
    const auto* ours = dynamic_cast<const Error*>(&error);
    problem = message("on rank 0, {}", ours ? ours->msg() : error.what());
  }
  broadcast_bytes(group, problem);
  if (failure) std::rethrow_exception(failure);
  if (!problem.empty()) throw FileError(problem);
}

std::string read_file(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  PULLBACK_CHECK(!error, FileError, "cannot open '{}': {}.", path, error.message());
  std::string bytes(size, '\0');
  PULLBACK_CHECK(std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes)), FileError,
                 "cannot read '{}': {}.", path, std::strerror(errno));
  return bytes;
}

// The generators are a note in the header, two numbers for each rank, since a plain load warns of a surplus entry.
std::string note_of(const Tensor& states) {
  const auto* first = static_cast<const kernels::PhiloxState*>(states.data_ptr());
  std::string note;
  for (const kernels::PhiloxState& state : std::span(first, states.size(0)))
    note += message("{} {} ", state.seed, state.number);
  return note;
}

std::vector<kernels::PhiloxState> states_in(const std::string& note) {
  std::vector<kernels::PhiloxState> states;
  std::istringstream numbers(note);
  numbers.imbue(std::locale::classic());  // A space may group digits in the program's.
  for (kernels::PhiloxState state{}; numbers >> state.seed >> state.number;) states.push_back(state);
  PULLBACK_CHECK(numbers.eof(), FileError, "the file's note '{}' is damaged at rank {}.", kGenerators, states.size());
  return states;
}

// The default generator is rank 0's when this is called.
void restore_generator(std::vector<kernels::PhiloxState> states, size_t rank) {
  if (rank == 0) return;
  if (rank < states.size())
    return default_generator().set_state(from_blob(&states[rank], int64_t{sizeof states[rank]}, kByte));
  const kernels::PhiloxState first = default_generator().next_philox_state();
  constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
  manual_seed(((first.seed * kOddMultiplier) + first.number) * kOddMultiplier + rank);
}

}  // namespace

void save(const serialize::Checkpoint& run, const std::string& path, const ProcessGroup& group) {
  PULLBACK_OP("distributed::save");
  const Request request{.kind = Kind::AllGather, .purpose = "saves a checkpoint"};
  const Tensor generators = start(group, request, default_generator().get_state().unsqueeze(0)).wait();
  on_first_rank(group, [&] {
    serialize::OutputArchive archive;
    run.save(archive);
    archive.set_metadata(kGenerators, note_of(generators));
    archive.save_to(path);
  });
}

void load(serialize::Checkpoint& run, const std::string& path, const ProcessGroup& group,
          const serialize::LoadOptions& options) {
  PULLBACK_OP("distributed::load");
  serialize::InputArchive archive{serialize::InputArchive::Borrowing()};
  std::string bytes;
  agree(group, "loads a checkpoint");
  on_first_rank(group, [&] {
    archive.load_from(path, options);
    if (group.size() > 1) bytes = read_file(path);
  });
  broadcast_bytes(group, bytes);
  if (group.rank() != 0) archive.load_from(bytes.data(), bytes.size(), options);
  const auto generators = states_in(archive.metadata(kGenerators).value_or(""));
  run.load(archive);
  restore_generator(generators, group.rank());
}

}  // namespace pullback::distributed
